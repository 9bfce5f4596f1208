"""A function as a field, a sensor's own execute, and templates from expand_kwargs."""

from airflow.sdk import DAG, BaseOperator, BaseSensorOperator, task


class Echo(BaseOperator):
    template_fields = ("text",)

    def __init__(self, text, **kwargs):
        super().__init__(**kwargs)
        self.text = text

    def execute(self, context):
        return self.text


class Job(BaseSensorOperator):
    def execute(self, context):
        self.steps = ["submit"]
        super().execute(context)
        return [*self.steps, "release"]

    def poke(self, context):
        self.steps.append("poke")
        return len(self.steps) > 3


def dated(context, jinja_env):
    return jinja_env.from_string("day={{ ds }}").render(ds=context["ds"]) + " {{ as it is }}"


@task
def grid():
    return [{"text": "models/{{ ds }}"}, {"text": ["{{ ds_nodash }}"]}]


@task
def echo(text):
    return text


with DAG("core_own_operators_sdk"):
    Echo(task_id="called", text=dated)
    Job(task_id="job", poke_interval=0.1, timeout=10)
    rows = grid()
    Echo.partial(task_id="classic").expand_kwargs(rows)
    echo.expand_kwargs(rows)
