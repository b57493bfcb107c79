"""Writes the OpenAPI description of a table of operations."""

from typing import Any

import msgspec

from fusee import __version__
from fusee.web.api import shapes
from fusee.web.api.operations import Operation, text

_IN_PATH = {"id": {"type": "integer", "minimum": 1}, "name": {"type": "string", "minLength": 1}}
_REFUSALS = {
    "400": "A value breaks a rule; nothing was changed.",
    "401": "The token is missing or wrong.",
    "403": "This token, or the web as a whole, may not do that.",
    "404": "There is no such job, task or schedule.",
    "409": "The idempotency key was used with other arguments.",
    "413": "The body is too large.",
    "503": "The database is out of reach; the same call may work later.",
}


def document(operations: list[Operation], prefix: str) -> dict[str, Any]:
    types = [shapes.Error, *(kind for one in operations for kind in (one.gives, one.takes))]
    (error, *schemas), components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    paths: dict[str, dict[str, Any]] = {}
    for one, gives, takes in zip(operations, schemas[::2], schemas[1::2], strict=True):
        paths.setdefault(one.path, {})[one.method.lower()] = _describe(one, gives, takes, error)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Fusee", "version": __version__},
        "servers": [{"url": prefix or "/"}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe(one: Operation, gives: Any, takes: Any, error: Any) -> dict[str, Any]:
    def content(schema: Any, plain: bool = False) -> dict[str, Any]:
        return {"content": {"text/plain" if plain else "application/json": {"schema": schema}}}

    parameters = [
        {"name": name, "in": "path", "required": True, "schema": schema}
        for name, schema in _IN_PATH.items()
        if f"{{{name}}}" in one.path
    ]
    parameters += [{"name": name, "in": "query", "schema": s} for name, s in one.query.items()]
    answers = {"200": {"description": "Done.", **content(gives, one.gives is str)}}
    refusals = dict(_REFUSALS)
    if one.gives is shapes.Enqueued:
        key = text("A repeat with this key gives the first job, even after it has finished.")
        parameters.append({"name": "Idempotency-Key", "in": "header", "schema": key})
        answers["201"] = answers["200"] | {"description": "A new job was made."}
        answers["200"]["description"] = "An earlier job stands for this one."
    else:
        del refusals["409"]
    words = (word.strip("{}") for word in one.path.split("/") if word not in ("", "api"))
    return {
        "operationId": "_".join([one.method.lower(), *words]),
        "summary": one.summary,
        "parameters": parameters,
        **({"requestBody": {"required": True, **content(takes)}} if one.takes else {}),
        **({"security": []} if one.gives is shapes.Alive else {}),
        "responses": answers
        | {code: {"description": said, **content(error)} for code, said in refusals.items()},
    }
