from asyncflow.cli.airflow import main

main()
