"""The OpenAPI document as a page. It has no script, so the strict content security policy holds here too."""

import json
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from ninja import NinjaAPI
from ninja.openapi.docs import DocsBase

Schema = dict[str, Any]
LIMITS = {
    "minimum": "from {:,.10g}",
    "exclusiveMinimum": "above {:,.10g}",
    "maximum": "to {:,.10g}",
    "exclusiveMaximum": "under {:,.10g}",
    "maxLength": "up to {} characters",
    "maxItems": "up to {:,} items",
}


class Reference(DocsBase):
    def render_page(self, request: HttpRequest, api: NinjaAPI, **kwargs: Any) -> HttpResponse:
        document = api.get_openapi_schema()
        groups: dict[str, list[Schema]] = {}
        for path, methods in document["paths"].items():
            for method, operation in methods.items():
                groups.setdefault(operation["tags"][0], []).append(_operation(method, path, operation))
        schemas = [_object(name, schema) for name, schema in sorted(document["components"]["schemas"].items())]
        return render(request, "api/reference.html", {"api": api, "groups": sorted(groups.items()), "schemas": schemas})


def _operation(method: str, path: str, operation: Schema) -> Schema:
    parameters = [_field(each["name"], each["schema"], each["required"]) for each in operation["parameters"]]
    body, answer = (
        _type(part["content"]["application/json"]["schema"]) if part else []
        for part in (operation.get("requestBody"), operation["responses"][200])
    )
    shown = {"method": method.upper(), "path": path, "scope": operation["x-scope"], "body": body, "answer": answer}
    return operation | shown | {"fields": parameters}


def _object(name: str, schema: Schema) -> Schema:
    required = schema.get("required", [])
    fields = [_field(key, each, key in required) for key, each in schema.get("properties", {}).items()]
    return {"name": name, "description": schema.get("description"), "fields": fields, "words": schema.get("enum")}


def _field(name: str, schema: Schema, required: bool) -> Schema:
    limits = [words.format(schema[key]) for key, words in LIMITS.items() if key in schema]
    default = [f"{json.dumps(schema['default'])} if left out"] if schema.get("default") is not None else []
    notes = ", ".join(["required"] * required + limits + default)
    return {"name": name, "type": _type(schema), "notes": notes, "description": schema.get("description", "")}


def _type(schema: Schema) -> list[tuple[str, bool]]:
    """Its words, each with whether it names a schema."""
    if "$ref" in schema:
        return [(schema["$ref"].rpartition("/")[2], True)]
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return [word for option in options for word in [("or", False), *_type(option)]][1:]
    if "items" in schema:
        return [("list of", False), *_type(schema["items"])]
    if values := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        return [(" or ".join(map(json.dumps, values)), False)]
    return [(schema.get("format") or schema.get("type", "any"), False)]
