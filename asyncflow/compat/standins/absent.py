"""Members of Airflow's classes that ours lack. Using one says so, as `check` does."""

from contextlib import suppress
from typing import Any

from asyncflow.core.errors import AsyncflowError
from asyncflow.graph.dag import DAG
from asyncflow.graph.group import TaskGroup
from asyncflow.graph.task import Task
from asyncflow.operators.base import BaseOperator
from asyncflow.runtime.dag_run import DagRun, OtherInstance
from asyncflow.runtime.task_instance import TaskInstance

_CHANGES_A_RUN = (
    "Use `asyncflow tasks clear` or `mark`, the HTTP API, or `Run.clear` and `Run.mark`."
)
_RUNS = "Use `dag.test()`, `asyncflow run` or `asyncflow tasks test`."
_READS = "Use `DagRun.find` and `dag_run.get_task_instances`."
_INTERNAL = "It is a part of Airflow's scheduler, database or web server."
_OF_INSTANCES = {
    _CHANGES_A_RUN: "clear_xcom_data error handle_failure set_duration set_state",
    _RUNS: "dry_run run",
    _READS: "get_num_running_task_instances get_task_breadcrumbs get_task_instance",
    _INTERNAL: """are_dependencies_met are_dependents_done bundle_instance
        check_and_change_state_before_execution clear_db_references clear_next_method_args
        command_as_list context_carrier dag_model dag_version_id defer_task email_alert
        emit_state_change_metric ensure_dag fetch_handle_failure_context filter_for_tis
        generate_command get_dag get_email_subject_content get_failed_dep_statuses
        get_first_reschedule_date get_relevant_upstream_map_indexes get_rendered_k8s_spec
        get_rendered_template_fields get_truncated_error_traceback init_on_load init_run_context
        insert_mapping is_premature is_trigger_log_context logger metadata next_kwargs next_method
        next_retry_datetime overwrite_params_with_dag_run_conf queued_by_job ready_for_retry
        registry render_k8s_pod_yaml rendered_map_index rendered_task_instance_fields save_to_db
        schedule_downstream_tasks sentry_integration task_instance_note ti_selector_condition
        trigger trigger_id trigger_timeout triggerer_job updated_at""",
}
_ABSENT: dict[type, dict[str, str]] = {
    DAG: {
        _CHANGES_A_RUN: """clear clear_dags set_dag_runs_state set_task_group_state
            set_task_instance_state""",
        _RUNS: "cli create_dagrun run",
        _READS: """concurrency_reached fetch_dagrun get_concurrency_reached get_num_task_instances
            get_task_instances get_task_instances_before""",
        "Use `dag.next_dagrun_info` or `dag.iter_dagrun_infos_between`.": """date_range
            get_next_data_interval get_run_dates infer_automated_data_interval
            is_fixed_time_schedule next_dagrun_after_date normalize_schedule
            normalized_schedule_interval""",
        "Use `asyncflow graph`.": "get_tree_view tree_view",
        _INTERNAL: """bulk_sync_to_db bulk_write_to_db deactivate_stale_dags deactivate_unknown_dags
            execute_callback fetch_callback get_default_view get_doc_md get_serialized_fields
            handle_callback iter_invalid_owner_links last_loaded logger partial_subset pickle
            pickle_id pickle_info sub_dag sync_to_db tasks_upstream_of_teardowns
            validate_setup_teardown""",
    },
    TaskGroup: {
        _INTERNAL: """add_suffix_on_collision as_setup as_teardown create_root get_flat_relative_ids
            get_flat_relatives get_mapped_ti_count get_parse_time_mapped_ti_count
            get_upstreams_follow_setups get_upstreams_only_setups
            get_upstreams_only_setups_and_teardowns hierarchical_alphabetical_sort
            iter_mapped_dependencies
            serialize_for_task_group topological_sort update_relative used_group_ids"""
    },
    Task: {
        _CHANGES_A_RUN: "clear",
        _RUNS: "dry_run run",
        "Use a `SubprocessHook` of your own.": "subprocess_hook",
        _READS: "get_task_instances",
        _INTERNAL: """HIDE_ATTRS_FROM_UI default_args deps deserialization_allowed_class_fields
            expand_mapped_task expand_start_from_trigger expand_start_trigger_args get_extra_links
            get_mapped_ti_count get_parse_time_mapped_ti_count get_serialized_fields
            get_upstreams_follow_setups get_upstreams_only_setups
            get_upstreams_only_setups_and_teardowns global_operator_extra_link_dict
            iter_mapped_dependants logger prepare_for_execution serialize_for_task_group unmap
            update_relative""",
    },
    # Providers' operators have some of these, so `check` does not look for them.
    BaseOperator: {
        "It is a part of how Airflow's own operator works.": """AIRFLOW_SERIALIZABLE_CONTEXT_KEYS
            BASE_SERIALIZABLE_CONTEXT_KEYS FIXED_ARGS PENDULUM_SERIALIZABLE_CONTEXT_KEYS
            aexecute_callable attributes_not_supported_in_airflow_2 choose_branch deps_for durable
            execute_complete execute_resumable external_clear_target external_dates_filter
            external_id_key get_count get_external_clear_target get_external_task_group_task_ids
            get_job_result get_job_status get_python_source get_resume_decision hitl_summary
            hitl_summary_extra is_job_active is_job_succeeded iter_mapped_dependencies
            openlineage_inject_parent_info persist_job_id pickling_library poll_until_complete
            process_trigger_event_error refresh_bash_command resume_with_input run_after
            serialized_params submit_job target_datetime validate_chosen_options validate_defaults
            validate_options validate_options_mapping validate_params validate_params_input""",
    },
    TaskInstance: _OF_INSTANCES,
    OtherInstance: _OF_INSTANCES,
    DagRun: {
        _CHANGES_A_RUN: "set_state update_state",
        _READS: """active_runs_of_dags fetch_task_instance fetch_task_instances find_duplicate
            get_latest_runs get_run""",
        "Use `context['triggering_asset_events']`.": """consumed_asset_events
            consumed_dataset_events""",
        _INTERNAL: """DEFAULT_DAGRUNS_TO_EXAMINE clear_number creating_job dag_hash dag_model
            dag_run_note generate_run_id get_db_log_template get_log_filename_template
            get_log_template id last_scheduling_decision log_template_id logger metadata
            next_dagruns_to_examine notify_dagrun_state_changed registry schedule_tis serialized_dag
            task_instance_scheduling_decisions updated_at validate_run_id verify_integrity""",
    },
}
_USUAL_NAMES = {
    "dag": DAG,
    "task_group": TaskGroup,
    "task": Task,
    "ti": TaskInstance,
    "task_instance": TaskInstance,
    "dag_run": DagRun,
    "dagrun": DagRun,
}


class AbsentMember(AsyncflowError, AttributeError):
    pass


class _Absent:
    """A subclass or an object may still have an attribute of that name."""

    def __init__(self, holder: type, name: str, message: str) -> None:
        self._holder, self._name, self.message = holder, name, message

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        with suppress(AttributeError):  # A mixin that comes after our class may have it.
            return getattr(super(self._holder, owner if instance is None else instance), self._name)
        raise AbsentMember(self.message)


def problem_with(variable: str, member: str) -> str | None:
    """For code that is only read, in which a variable's name is all that tells its class."""
    if variable == "task" and "_" not in member:  # Many other things are called that.
        return None
    found = vars(_USUAL_NAMES.get(variable, object)).get(member)
    return found.message if isinstance(found, _Absent) else None


for _class, _by_advice in _ABSENT.items():
    _kind = {Task: "operator", BaseOperator: "operator", OtherInstance: "TaskInstance"}.get(
        _class, _class.__name__
    )
    for _advice, _names in _by_advice.items():
        for _name in _names.split():
            _message = f"asyncflow's {_kind} has no `{_name}`. {_advice}"
            setattr(_class, _name, _Absent(_class, _name, _message))
