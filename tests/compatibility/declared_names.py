"""Collects published names from the declarations of the installed package."""

import ast
import inspect
import pkgutil
import sys
import typing
from annotationlib import Format, ForwardRef, get_annotations
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from importlib import import_module
from pathlib import Path

import loomwork
from loomwork.orchestrator.journal.events import JournalEvent, get_event_kind
from loomwork.orchestrator.landing.commits import Landing, format_commit_message
from loomwork.orchestrator.settings import Settings
from loomwork.orchestrator.tools import TOOLSETS, load_tools

# The modules in these directories are scripts, with side effects on import.
SCRIPT_DIRECTORIES = ("graders/results/hooks", "memory/database/migrations")


@cache
def find_source_files():
    """Map each module name to its file."""
    paths_by_module_name = {}
    for root in map(Path, loomwork.__path__):
        for path in root.rglob("*.py", recurse_symlinks=True):
            parts = path.relative_to(root).with_suffix("").parts
            paths_by_module_name[".".join(("loomwork", *parts)).removesuffix(".__init__")] = path
    return paths_by_module_name


@cache
def import_all_modules():
    return [
        import_module(name)
        for name, path in find_source_files().items()
        if path.stem != "__main__" and not any(part in path.as_posix() for part in SCRIPT_DIRECTORIES)
    ]


@cache
def find_all_classes():
    return [
        member
        for module in import_all_modules()
        for member in vars(module).values()
        if isinstance(member, type) and member.__module__ == module.__name__
    ]


@cache
def get_namespace(module_name):
    """Return the module's globals, with the names that it imports under TYPE_CHECKING."""
    namespace = dict(vars(sys.modules[module_name]))
    for node in ast.parse(find_source_files()[module_name].read_bytes()).body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            exec(ast.unparse(node.body), namespace)
    return namespace


def get_type_hints(owner):
    annotations = get_annotations(owner, format=Format.STRING)
    hints = dict.fromkeys(annotations)
    for name, text in annotations.items():
        with suppress(TypeError):  # some types are generic only in their stubs, such as itertools.count
            hints[name] = ForwardRef(text).evaluate(
                globals=get_namespace(owner.__module__), type_params=getattr(owner, "__type_params__", ())
            )
    return hints


def collect_key_paths(annotation, prefix="", ancestors=(), apply_aliases=True):
    """Yield the JSON keys of a type as `.tasks.state`, and its enum values as `.tasks.state=done`."""
    if isinstance(annotation, typing.TypeAliasType):
        annotation = annotation.__value__
    if annotation in ancestors:
        return
    if is_dataclass(annotation):
        bases = filter(is_dataclass, reversed(annotation.__mro__))
        hints = {name: hint for base in bases for name, hint in get_type_hints(base).items()}
        for field in fields(annotation):
            path = f"{prefix}.{field.metadata.get('alias', field.name) if apply_aliases else field.name}"
            yield path
            yield from collect_key_paths(hints[field.name], path, (*ancestors, annotation), apply_aliases)
    elif isinstance(annotation, type) and issubclass(annotation, Enum):
        yield from (f"{prefix}={member.value}" for member in annotation)
    elif typing.get_origin(annotation) is typing.Literal:
        yield from (f"{prefix}={value}" for value in typing.get_args(annotation))
    else:
        for argument in typing.get_args(annotation):
            yield from collect_key_paths(argument, prefix, ancestors, apply_aliases)


def collect_events():
    return {
        get_event_kind(event_type): set(collect_key_paths(event_type))
        for event_type in typing.get_args(JournalEvent)
    }


def collect_tool_results():
    return {
        f"{toolset} {tool.name}": set(collect_key_paths(get_type_hints(tool.function)["return"]))
        for toolset in TOOLSETS
        for tool in load_tools(toolset)
    }


def collect_temporal_names():
    """Temporal converts payloads itself, and does not apply aliases."""
    names = {}
    for module in import_all_modules():
        if "temporalio" not in (source := find_source_files()[module.__name__].read_text()):
            continue
        for node in ast.walk(ast.parse(source)):
            for decorator in getattr(node, "decorator_list", ()):
                kind, _, attribute = ast.unparse(getattr(decorator, "func", decorator)).partition(".")
                if attribute != "defn":
                    continue
                options = {
                    option.arg: ast.unparse(option.value) for option in getattr(decorator, "keywords", ())
                }
                name = eval(options["name"], vars(module)) if "name" in options else node.name
                methods = (
                    inspect.getmembers(getattr(module, node.name), inspect.isfunction)
                    if kind == "workflow"
                    else ()
                )
                names[f"{kind} {name}"] = {
                    path
                    for _, method in methods
                    for parameter, hint in get_type_hints(method).items()
                    for path in collect_key_paths(
                        hint, "result" if parameter == "return" else "input", (), False
                    )
                }
    return names


def collect_trailers():
    landing = Landing("task", 1, (), ("edited.py",), ("permitted.py",), "", "1234")
    return {"unproved landing": set(format_commit_message("goal", "Title", landing).splitlines()[2:])}


def collect_python_api():
    """Collect the function of each skill command, which docs/skills.md documents as public."""
    return {
        f"{tool.function.__module__}:{tool.function.__name__}": set(get_type_hints(tool.function))
        - {"return"}
        for tool in load_tools("skill")
    }


def collect_settings():
    return {"keys": {field.alias or name for name, field in Settings.model_fields.items()}}


def collect_records(class_paths):
    return {path: set(collect_key_paths(pkgutil.resolve_name(path))) for path in class_paths}


COLLECTORS = {
    "events": collect_events,
    "tool results": collect_tool_results,
    "settings": collect_settings,
    "temporal": collect_temporal_names,
    "trailers": collect_trailers,
    "python api": collect_python_api,
}
