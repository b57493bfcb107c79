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
    types: list[Any] = [shapes.Error]
    for operation in operations:
        types += [operation.response, operation.body]
    schemas, components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    schema_of = dict(zip(map(id, types), schemas, strict=True))  # Not every type can be hashed.
    paths: dict[str, dict[str, Any]] = {}
    for operation in operations:
        paths.setdefault(operation.path, {})[operation.method.lower()] = _describe(
            operation,
            response=schema_of[id(operation.response)],
            body=schema_of[id(operation.body)],
            error=schema_of[id(shapes.Error)],
        )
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


def _content(schema: Any, media_type: str = "application/json") -> dict[str, Any]:
    return {media_type: {"schema": schema}}


def _describe(operation: Operation, *, response: Any, body: Any, error: Any) -> dict[str, Any]:
    """The keyword arguments are JSON schemas."""
    words = [word.strip("{}") for word in operation.path.split("/") if word not in ("", "api")]
    description: dict[str, Any] = {
        "operationId": "_".join([operation.method.lower(), *words]),
        "summary": operation.summary,
        "parameters": _parameters(operation),
    }
    if operation.body:
        description["requestBody"] = {"required": True, "content": _content(body)}
    if operation.response is shapes.Alive:
        description["security"] = []
    description["responses"] = _responses(operation, response, error)
    return description


def _parameters(operation: Operation) -> list[dict[str, Any]]:
    parameters: list[dict[str, Any]] = []
    for name, schema in _IN_PATH.items():
        if "{" + name + "}" in operation.path:
            parameters.append({"name": name, "in": "path", "required": True, "schema": schema})
    for name, schema in operation.query.items():
        parameters.append({"name": name, "in": "query", "schema": schema})
    if operation.response is shapes.Enqueued:
        key = text("A repeat with this key gives the first job, even after it has finished.")
        parameters.append({"name": "Idempotency-Key", "in": "header", "schema": key})
    return parameters


def _responses(operation: Operation, response: Any, error: Any) -> dict[str, Any]:
    content = _content(response, "text/plain" if operation.response is str else "application/json")
    refusals = dict(_REFUSALS)
    if operation.response is shapes.Enqueued:
        responses = {
            "200": {"description": "An earlier job stands for this one.", "content": content},
            "201": {"description": "A new job was made.", "content": content},
        }
    else:
        responses = {"200": {"description": "Done.", "content": content}}
        del refusals["409"]
    for status, meaning in refusals.items():
        responses[status] = {"description": meaning, "content": _content(error)}
    return responses
