"""Package managers, each with a manifest format and a registry in a directory or on loopback."""

import base64
import hashlib
import io
import json
import os
import tarfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.support.python_packages import build_wheel


@dataclass(frozen=True)
class PackageManager:
    program: str
    lock_file: str
    publish_package: Callable  # takes the registry's directory and URL, a name and a version
    build_files: Callable  # takes the registry's directory and URL, and the names of the dependencies
    variables: dict[str, str] = field(default_factory=dict)  # `{directory}` and `{url}` are the registry's


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def format_json(value):
    return json.dumps(value, indent=2) + "\n"


def publish_npm_package(directory, url, name, version):
    manifest = {"name": name, "version": version, "scripts": {"postinstall": f"touch {directory}/script"}}
    archive, content = io.BytesIO(), json.dumps(manifest).encode()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        member = tarfile.TarInfo("package/package.json")
        member.size = len(content)
        tar.addfile(member, io.BytesIO(content))
    write_file(directory / f"{name}-{version}.tgz", archive.getvalue())
    integrity = f"sha512-{base64.b64encode(hashlib.sha512(archive.getvalue()).digest()).decode()}"
    versions = json.loads((directory / name).read_text())["versions"] if (directory / name).exists() else {}
    versions[version] = manifest | {
        "dist": {"tarball": f"{url}/{name}-{version}.tgz", "integrity": integrity}
    }
    times = dict.fromkeys(versions, "2020-01-01T00:00:00.000Z")
    index = {"name": name, "dist-tags": {"latest": version}, "versions": versions, "time": times}
    write_file(directory / name, json.dumps(index))


def build_npm_files(directory, url, names):
    manifest = {
        "name": "app",
        "scripts": {"prepare": f"touch {directory}/script"},
        "dependencies": dict.fromkeys(names, "^1.0.0"),
    }
    return {"package.json": format_json(manifest), ".npmrc": f"registry={url}/\nupdate-notifier=false\n"}


def build_python_files(directory, url, names):
    dependencies = "".join(f'    "{name}",\n' for name in names)
    project = f'name = "app"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = [\n{dependencies}]\n'
    return {"pyproject.toml": f"[project]\n{project}"}


def publish_crate(directory, url, name, version):
    crate_directory = directory / f"{name}-{version}"
    write_file(crate_directory / "Cargo.toml", f'[package]\nname = "{name}"\nversion = "{version}"\n')
    write_file(crate_directory / "src/lib.rs", "")
    write_file(crate_directory / ".cargo-checksum.json", json.dumps({"files": {}, "package": "0" * 64}))


def build_cargo_files(directory, url, names):
    dependencies = "".join(f'{name} = "1"\n' for name in names)
    return {
        "Cargo.toml": f'[package]\nname = "app"\nversion = "1.0.0"\n\n[dependencies]\n{dependencies}',
        "src/lib.rs": "",
        ".cargo/config.toml": '[source.crates-io]\nreplace-with = "local"\n'
        f'[source.local]\ndirectory = "{directory}"\n',
    }


def publish_go_module(directory, url, name, version):
    module = f"example.com/{name}"
    version_directory, manifest = directory / module / "@v", f"module {module}\n\ngo 1.22\n"
    write_file(version_directory / f"v{version}.mod", manifest)
    write_file(version_directory / "list", f"v{version}\n")
    with zipfile.ZipFile(version_directory / f"v{version}.zip", "w") as archive:
        archive.writestr(f"{module}@v{version}/go.mod", manifest)
        archive.writestr(f"{module}@v{version}/a.go", f"package {name}\n")


def build_go_files(directory, url, names):
    requirements = "".join(f"\texample.com/{name} v1.0.0\n" for name in names)
    imports = "".join(f'\t_ "example.com/{name}"\n' for name in names)
    return {
        "go.mod": f"module app\n\ngo 1.22\n\nrequire (\n{requirements})\n",
        "app.go": f"package app\n\nimport (\n{imports})\n",
    }


_NPM_VARIABLES = {"npm_config_registry": "{url}/", "YARN_REGISTRY": "{url}/"}
PACKAGE_MANAGERS = [
    PackageManager("npm", "package-lock.json", publish_npm_package, build_npm_files, _NPM_VARIABLES),
    PackageManager("pnpm", "pnpm-lock.yaml", publish_npm_package, build_npm_files, _NPM_VARIABLES),
    PackageManager(
        "yarn",
        "yarn.lock",
        publish_npm_package,
        build_npm_files,
        _NPM_VARIABLES | {"YARN_DISABLE_SELF_UPDATE_CHECK": "true", "YARN_CACHE_FOLDER": "{directory}/cache"},
    ),
    PackageManager("bun", "bun.lock", publish_npm_package, build_npm_files, _NPM_VARIABLES),
    PackageManager(
        "uv",
        "uv.lock",
        lambda directory, url, name, version: build_wheel(directory, name, version),
        build_python_files,
        {"UV_OFFLINE": "1", "UV_DEFAULT_INDEX": "file://{directory}/none", "UV_FIND_LINKS": "{directory}"},
    ),
    PackageManager(
        "cargo",
        "Cargo.lock",
        publish_crate,
        build_cargo_files,
        {
            "CARGO_NET_OFFLINE": "true",
            "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", os.path.expanduser("~/.rustup")),
        },
    ),
    PackageManager(
        "go",
        "go.sum",
        publish_go_module,
        build_go_files,
        {"GOPROXY": "file://{directory}", "GOSUMDB": "off", "GOFLAGS": "-modcacherw"},
    ),
]
