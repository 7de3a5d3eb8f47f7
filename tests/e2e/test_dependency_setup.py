"""Detected setup commands, with the real package managers, offline."""

import json
import subprocess

import pytest

from loomwork.workers.base.files import remove_path
from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist
from tests.support.python_packages import (
    build_wheel,
    create_virtualenv,
    get_activation_variables,
    get_offline_variables,
    make_unittest_module,
    read_files,
)

PYPROJECT = '[project]\nname = "app"\nversion = "1"\ndependencies = [\n"alpha",\n]\n'


@pytest.mark.parametrize(
    ("environment", "manifest"),
    [
        ("active", "requirements.txt"),
        ("checkout", "requirements.txt"),
        ("none", "requirements.txt"),
        ("active", "pyproject.toml"),
    ],
)
def test_python_dependency_added_by_a_task_is_installed_in_lanes_and_slots(harness, environment, manifest):
    wheel_directory, virtualenv = harness.directory / "wheels", harness.root / ".venv"
    alpha_wheel = build_wheel(wheel_directory, "alpha")
    build_wheel(wheel_directory, "beta")
    variables = get_offline_variables(wheel_directory)
    if environment == "active":
        virtualenv = harness.directory / "venv"
        variables |= get_activation_variables(virtualenv)
    if environment != "none":
        create_virtualenv(virtualenv, alpha_wheel)
        alpha_wheel.unlink()  # only the user's environment provides it
    original_text = PYPROJECT if manifest == "pyproject.toml" else "alpha\n"
    files = {manifest: original_text, "test_alpha.py": make_unittest_module("alpha", "alpha.VERSION")}
    harness.create_project(
        build_checklist("add", ("use", "after: add")), files | {".gitignore": ".venv\n__pycache__\n"}
    )
    (harness.artifact_directory / manifest).write_text(
        original_text.replace(",\n]", ',\n"beta"]').replace("a\n", "a\nbeta\n")
    )
    (harness.artifact_directory / "test_beta.py").write_text(make_unittest_module("beta", "beta.VERSION"))
    agent_script = f"""
        if [ "$LOOMWORK_TASK_ID" = add ]; then cp "$ARTIFACTS/{manifest}" "$ARTIFACTS/test_beta.py" .
        else python3 -c 'import beta; print(beta.VERSION)' > version.txt; fi
    """
    original_files = read_files(virtualenv)
    harness.run_fan(
        agent_script, "--workers", "1", "--attempts", "1", "--verify", **variables
    ).assert_exit_code(0)
    assert harness.read_file("version.txt") == "1"
    assert read_files(virtualenv) == original_files
    assert harness.list_files() == {*files, ".gitignore", "test_beta.py", "version.txt"}


def test_setup_installs_a_package_that_the_user_removed_between_runs(harness):
    wheel_directory, virtualenv = harness.directory / "wheels", harness.directory / "venv"
    create_virtualenv(virtualenv, build_wheel(wheel_directory, "alpha"))
    variables = get_offline_variables(wheel_directory) | get_activation_variables(virtualenv)
    files = {"requirements.txt": "alpha\n", "test_alpha.py": make_unittest_module("alpha", "alpha.VERSION")}
    harness.commit_files(files)
    (site_packages,) = virtualenv.glob("lib/*/site-packages")

    def run_task(task_id):
        harness.write_files({f"{task_id}.md": build_checklist(task_id)})
        arguments = ("--workers", "1", "--attempts", "1", "--verify")
        harness.run_fan(WRITE_FILE_SCRIPT, *arguments, goal=f"{task_id}.md", **variables).assert_exit_code(0)

    run_task("first")
    (site_packages / "beta.py").touch()
    run_task("after-install")
    for path in site_packages.glob("alpha*"):
        remove_path(path)
    run_task("after-removal")


def test_composer_installs_a_path_dependency_and_updates_the_class_map(harness, require_program):
    require_program("composer")
    require_program("phpunit")
    manifest = {
        "repositories": [{"type": "path", "url": "tax"}, {"packagist.org": False}],
        "require": {"acme/tax": "1.0.0"},
        "autoload": {"classmap": ["src/"]},
    }
    library = {"name": "acme/tax", "version": "1.0.0", "autoload": {"files": ["tax.php"]}}
    test_source = """<?php class PriceTest extends PHPUnit\\Framework\\TestCase {
        function testTax() { $this->assertSame(2, tax()); }
        function testPrice() { $this->assertSame(12, Price::TOTAL); }
    }"""
    files = {
        "composer.json": json.dumps(manifest),
        "tax/composer.json": json.dumps(library),
        "tax/tax.php": "<?php function tax() { return 2; }",
        "src/Cart.php": "<?php class Cart {}",
        "tests/PriceTest.php": test_source,
        "phpunit.xml": '<phpunit bootstrap="vendor/autoload.php" cacheResult="false"><testsuites>'
        '<testsuite name="all"><directory>tests</directory></testsuite></testsuites></phpunit>',
    }
    harness.create_project(build_checklist("price"), files)
    agent_script = "echo '<?php class Price { const TOTAL = 12; }' > src/Price.php"
    harness.run_fan(agent_script, "--attempts", "1", "--verify").assert_exit_code(0)
    assert harness.list_files() == {*files, "src/Price.php"}


def make_gemspec(name):
    return (
        f'Gem::Specification.new("{name}", "1.0") {{ |spec| spec.summary = "{name}"; '
        f'spec.authors = ["Test"]; spec.files = ["lib/{name}.rb"] }}\n'
    )


def test_bundler_installs_missing_gems_outside_the_users_gem_directory(harness, require_program):
    require_program("bundle")
    require_program("rspec")
    files = {
        ".gitignore": "Gemfile.lock\n",
        "Gemfile": 'gem "rspec"\ngem "tax", path: "tax"\ngem "fee", git: File.join(ENV["HOME"], "fee")\n',
        "tax/tax.gemspec": make_gemspec("tax"),
        "tax/lib/tax.rb": "TAX = 2\n",
        "lib/price.rb": 'require "tax"\nrequire "fee"\nPRICE = 0\n',
        "spec/price_spec.rb": 'require "price"\ndescribe("price") { it("adds") { expect(PRICE).to eq 5 } }\n',
    }
    fee_directory = harness.directory / "home/fee"
    (fee_directory / "lib").mkdir(parents=True)
    (fee_directory / "fee.gemspec").write_text(make_gemspec("fee"))
    (fee_directory / "lib/fee.rb").write_text("FEE = 3\n")
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add fee"]):
        harness.run_git(*arguments, cwd=fee_directory)
    harness.create_project(build_checklist("price"), files)
    agent_script = "sed -i.bak 's/= 0/= TAX + FEE/' lib/price.rb && rm lib/price.rb.bak && bundle exec rspec"
    gem_home = harness.directory / "gems"
    harness.run_fan(agent_script, "--attempts", "1", "--verify", GEM_HOME=str(gem_home)).assert_exit_code(0)
    assert harness.list_files() == set(files)
    assert not gem_home.exists()


def make_mix_project(name, dependencies=""):
    return (
        f"defmodule {name.title()}.MixProject do\n  use Mix.Project\n"
        f'  def project, do: [app: :{name}, version: "1.0.0", deps: [{dependencies}]]\nend\n'
    )


def test_mix_fetches_dependencies(harness, require_program):
    require_program("mix")
    # `mix test` finds a path dependency by itself, but a git dependency needs `mix deps.get`.
    fee_directory = harness.directory / "fee"
    (fee_directory / "lib").mkdir(parents=True)
    (fee_directory / "mix.exs").write_text(make_mix_project("fee"))
    (fee_directory / "lib/fee.ex").write_text("defmodule Fee do\n  def amount, do: 3\nend\n")
    subprocess.run(
        "git init -q && git add . && git commit -qm fee",
        shell=True,
        cwd=fee_directory,
        env=harness.environment,
    )
    files = {
        ".gitignore": "_build\ndeps\n",
        "mix.exs": make_mix_project("shop", f'{{:tax, path: "tax"}}, {{:fee, git: "{fee_directory}"}}'),
        "tax/mix.exs": make_mix_project("tax"),
        "tax/lib/tax.ex": "defmodule Tax do\n  def amount, do: 2\nend\n",
        "test/test_helper.exs": "ExUnit.start()\n",
        "test/shop_test.exs": "defmodule ShopTest do\n  use ExUnit.Case\n"
        '  test "price", do: assert(Shop.price() == 5)\nend\n',
    }
    harness.create_project(build_checklist("price"), files)
    agent_script = (
        "mkdir lib; echo 'defmodule Shop do def price, do: Tax.amount() + Fee.amount() end' > lib/shop.ex"
    )
    harness.run_fan(agent_script, "--attempts", "1", "--verify").assert_exit_code(0)
    assert harness.list_files() == {*files, "lib/shop.ex"}
