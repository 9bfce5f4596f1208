"""Passing values: as arguments, by key, and into a template."""

from asyncflow import DAG, BashOperator, task


@task
def read_orders() -> list[int]:
    return [1200, 450, 3100]


@task
def summarise(orders: list[int]) -> dict[str, int]:  # A dict annotation makes each key an XCom.
    return {"count": len(orders), "total": sum(orders)}


@task
async def average(total: int, count: int, ti=None) -> float:
    ti.xcom_push("currency", "KRW")
    return round(total / count, 1)


with DAG("xcoms") as dag:
    summary = summarise(read_orders())
    average(summary["total"], summary["count"]) >> BashOperator(
        task_id="announce",
        bash_command='echo "{{ ds }}: $AVERAGE $CURRENCY an order"',
        env={
            "AVERAGE": "{{ ti.xcom_pull('average') }}",
            "CURRENCY": "{{ ti.xcom_pull('average', key='currency') }}",
        },
    )
