"""What a DAG file builds: DAGs, tasks, groups, edges, params, timetables, and the compiled plan."""
