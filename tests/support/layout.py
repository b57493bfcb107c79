"""The rules of the source's layout that import-linter cannot state. `make lint` runs this."""

import ast
import graphlib
import re
import sys
from pathlib import Path

import grimp

# Only these may write a job's row. The dialects write whichever table their caller names.
_JOB_WRITERS = (
    "store/jobs/",
    "store/db/dialects/",
    "store/db/migrations/",
    "store/db/copying.py",  # It copies every table to an empty server.
    "store/db/drivers/survey.py",  # It only has the server EXPLAIN such statements.
    "contrib/django/shared_connection.py",  # It empties every table between Django's tests.
)
_READ_ONLY = "store/queries/"

_ANY_TABLE = "{}"  # This stands for a table whose name is computed.
_JOB_TABLES = ("fusee_job", "fusee_history", _ANY_TABLE)
_WRITING_SQL = re.compile(
    r"\b(?:INTO|(?<!FOR )UPDATE(?: OR \w+)?|DELETE FROM|TRUNCATE(?: TABLE)?)\s+(fusee_\w+|\{\})"
)
# A session's methods that write, each with the position of the argument that names the table.
_WRITING_METHODS = {"insert": 0, "update": 0, "upsert": 0, "copy": 1}


def import_circles(package):
    """Imports inside functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph(package, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        circle = " -> ".join(reversed(error.args[1]))
        return [f"These modules import each other in a circle: {circle}"]
    return []


def misplaced_writes(folder):
    problems = []
    for file in sorted(folder.rglob("*.py")):
        path = file.relative_to(folder).as_posix()
        for node in ast.walk(ast.parse(file.read_bytes())):
            for table in _tables_written_by(node):
                if path.startswith(_READ_ONLY):
                    rule = f"{_READ_ONLY} changes nothing"
                elif table in _JOB_TABLES and not path.startswith(_JOB_WRITERS):
                    rule = "only store/jobs/ may change a job"
                else:
                    continue
                written = "a table of computed name" if table == _ANY_TABLE else table
                problems.append(f"{path}:{node.lineno} writes {written}, but {rule}.")
    return list(dict.fromkeys(problems))  # An f-string is seen whole, and again in its parts.


def _tables_written_by(node):
    if isinstance(node, ast.Call):
        return _tables_of_call(node)
    if isinstance(node, ast.Constant | ast.JoinedStr):
        return _WRITING_SQL.findall(_text_of(node))
    return []


def _tables_of_call(call):
    method = call.func
    position = _WRITING_METHODS.get(method.attr) if isinstance(method, ast.Attribute) else None
    if position is None or position >= len(call.args):
        return []
    # A session is called `db` by convention. Lists and dicts have methods of these names too.
    is_session = ast.unparse(method.value).rpartition(".")[2] == "db"
    table = _text_of(call.args[position])
    return [table] if is_session or table.startswith("fusee_") else []


def _text_of(node):
    if isinstance(node, ast.Constant):
        return str(node.value)
    if isinstance(node, ast.JoinedStr):
        return "".join(map(_text_of, node.values))
    return _ANY_TABLE


if __name__ == "__main__":
    source = Path(__file__).parents[2] / "src" / "fusee"
    if found := import_circles("fusee") + misplaced_writes(source):
        sys.exit("\n".join(found))
