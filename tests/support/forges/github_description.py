"""Validates requests and replies against GitHub's OpenAPI description and GraphQL schema."""

import json
import re
from functools import cache

import jsonschema

from tests.support.paths import PROJECT_ROOT

DESCRIPTION_DIRECTORY = PROJECT_ROOT / ".tools/forge/github"
_EMPTY_VALUES = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": []}


def _convert_nullable(node):
    """Translate OpenAPI 3.0's `nullable` to JSON Schema."""
    return {"anyOf": [{"type": "null"}, node], "isNullable": True} if node.get("nullable") is True else node


@cache
def load_description():
    text = (DESCRIPTION_DIRECTORY / "api.github.com.json").read_bytes()
    return json.loads(text, object_hook=_convert_nullable)


@cache
def load_graphql_schema():
    import graphql

    text = (DESCRIPTION_DIRECTORY / "schema.graphql").read_text()
    return graphql.build_schema(text, assume_valid=True, no_location=True)


def resolve_reference(node):
    while "$ref" in node:
        keys, node = node["$ref"].split("/")[1:], load_description()
        for key in keys:
            node = node[key]
    return node


def validate_value(value, schema):
    validator = jsonschema.Draft4Validator({**schema, "components": load_description()["components"]})
    if error := jsonschema.exceptions.best_match(validator.iter_errors(value)):
        raise AssertionError(f"{error.json_path}: {error.message[:300]}")


def complete_value(value, schema):
    """Add the required properties that `value` lacks. Reject a property that `schema` does not describe."""
    schema = resolve_reference(schema)
    if schema.get("isNullable"):
        return None if value is None or value is ... else complete_value(value, schema["anyOf"][1])
    if alternatives := schema.get("oneOf") or schema.get("anyOf") or schema.get("allOf"):
        return complete_value(value, alternatives[-1])
    if value is ...:
        value = schema["enum"][0] if "enum" in schema else _EMPTY_VALUES.get(schema.get("type"), {})
    if isinstance(value, list):
        return [complete_value(item, schema["items"]) for item in value]
    if isinstance(value, dict) and (properties := schema.get("properties")):
        assert not (unknown := value.keys() - properties.keys()), f"undocumented properties: {unknown}"
        value = dict.fromkeys(schema.get("required", ()), ...) | value
        return {name: complete_value(item, properties[name]) for name, item in value.items()}
    return value


class GithubOperation:
    """One documented combination of a method and a path template."""

    def __init__(self, method, template):
        self.method = method
        self.pattern = re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", template))
        self._description = load_description()["paths"][template][method.lower()]

    def parse_parameters(self, path_values, query_values):
        """Return the validated parameters, with integers converted."""
        descriptions = [resolve_reference(item) for item in self._description.get("parameters", ())]
        schemas = {(item["in"], item["name"]): resolve_reference(item["schema"]) for item in descriptions}
        parameters = {}
        for location, values in (("path", path_values), ("query", query_values)):
            for name, value in values.items():
                assert (location, name) in schemas, f"undocumented parameter: {name}"
                schema = schemas[location, name]
                parameters[name] = int(value) if schema.get("type") == "integer" else value
                validate_value(parameters[name], schema)
        return parameters

    def validate_request_body(self, body):
        if "requestBody" not in self._description:
            assert body is None, "the operation takes no body"
            return
        schema = self._description["requestBody"]["content"]["application/json"]["schema"]
        validate_value(body, schema)
        complete_value(body, schema)

    def complete_reply(self, status_code, value):
        """Return `value` as a complete, validated reply."""
        assert str(status_code) in self._description["responses"], f"undocumented status: {status_code}"
        response = resolve_reference(self._description["responses"][str(status_code)])
        if "content" not in response:
            return value
        schema = response["content"]["application/json"]["schema"]
        value = complete_value(value, schema)
        validate_value(value, schema)
        return value
