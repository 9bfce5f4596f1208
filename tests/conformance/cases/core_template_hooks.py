"""Overridden template methods see a file's text, and a Jinja environment of one's own is used."""

from datetime import datetime

import jinja2
from airflow import DAG
from airflow.models import BaseOperator


class Echo(BaseOperator):
    template_fields = ("text",)
    template_ext = (".sql",)

    def __init__(self, text, **kwargs):
        super().__init__(**kwargs)
        self.text = text

    def execute(self, context):
        return self.text


class Prepared(Echo):
    def prepare_template(self):
        self.text = self.text.strip() + " where day = '{{ ds }}'"


class Edited(Echo):
    def render_template_fields(self, context, jinja_env=None):
        self.text = self.text.replace("ledger", "ledger_[[ ds_nodash ]]")
        brackets = jinja2.Environment(variable_start_string="[[", variable_end_string="]]")
        super().render_template_fields(context, brackets)


class Shouting(Echo):
    def render_template(self, content, context, *args, **kwargs):
        rendered = super().render_template(content, context, *args, **kwargs)
        return rendered.upper() if isinstance(rendered, str) else rendered


class NullDag(DAG):
    def get_template_env(self, *args, **kwargs):
        env = super().get_template_env(*args, **kwargs)
        env.finalize = lambda value: "NULL" if value is None else value
        return env


with NullDag("core_template_hooks", start_date=datetime(2024, 1, 1), schedule=None):
    Prepared(task_id="prepared", text="support/purge.sql")
    Edited(task_id="edited", text="support/purge.sql")
    Shouting(task_id="shouting", text={"rows": ["plain", "on {{ ds }}"]})
    Echo(task_id="null", text="select {{ None }}")
