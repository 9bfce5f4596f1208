"""The three ways to branch, and a short circuit. Try --conf '{"grams": 900}'."""

from asyncflow import DAG, BaseBranchOperator, BranchPythonOperator, EmptyOperator, Param, task


@task.branch
def size(params):
    return "letter" if params["grams"] <= 100 else "parcel"


def speed(params):
    return ["courier", "text_recipient"] if params["urgent"] else "van"


class ByWeekday(BaseBranchOperator):
    def choose_branch(self, context):
        return "today" if context["logical_date"].weekday() < 5 else "monday"


@task.short_circuit
def is_valuable(params):
    return params["grams"] > 500


def steps(*names):
    return [EmptyOperator(task_id=name) for name in names]


with DAG(
    "branching", params={"grams": Param(20, type="integer", minimum=1), "urgent": False}
) as dag:
    # Under the default rule a join would be skipped along with the path that was not taken.
    packed = EmptyOperator(task_id="packed", trigger_rule="none_failed_min_one_success")
    size() >> steps("letter", "parcel") >> packed

    (
        packed
        >> BranchPythonOperator(task_id="speed", python_callable=speed)
        >> steps("courier", "text_recipient", "van")
    )
    packed >> ByWeekday(task_id="day") >> steps("today", "monday")
    packed >> is_valuable() >> steps("insure")
