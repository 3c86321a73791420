from collections.abc import Iterator

from millrace_guest import Task, task_source


@task_source
def tables(cursor: str | None, limit: int) -> Iterator[Task]:
    for table in range(int(cursor or 0) + 1, 4):
        yield Task(f"lay table {table}", cursor=str(table))
