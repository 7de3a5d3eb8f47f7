"""Which lines of Python and Go files are reported as unexecuted."""

import pytest

from tests.graders.results.coverage_markers import list_marked_lines

APP = '''
    def sign(number):
        """A docstring."""
        if number < 0:
            # A comment.

            return min(  # never
                -1,  # never
                0,  # never
            )
        return 1

    def run_in_child():
        return 2

    def raise_early():
        value = (
            1 / 0
        )
'''
TESTS = """
    import os, subprocess, sys, unittest, app
    CHILD = '''
    import os, sys, app
    assert app.run_in_child() and "PYTHONPATH" not in os.environ
    assert not [name for name in [*os.environ, *sys.modules] if "loomwork_" in name.lower()]
    '''
    class T(unittest.TestCase):
        def test_app(self):
            self.assertEqual(app.sign(1), 1)
            self.assertRaises(ZeroDivisionError, app.raise_early)
            subprocess.run([sys.executable, "-c", CHILD], check=True)
            subprocess.run(["git", "--version"], check=True)
"""
UNUSED = "import os  # never\n\n# A comment.\nVALUE = 1  # never\n"
GO_SOURCE = """
    package p

    var Table = map[string]func() int{
        "a": func() int {
            return 1 // never
        },
    }

    func Sign(number int) int {
        if number < 0 {
            // A comment.
            return -1 // never
        }
        return 1
    }

    func UsedElsewhere() int {
        return 2
    }
"""
GO_FILES = {
    "go.mod": "module example.com/m\n\ngo 1.19\n",
    "p/p.go": GO_SOURCE,
    "p/p_test.go": 'package p\nimport "testing"\nfunc TestSign(t *testing.T) { Sign(1) }',
    "q/q_test.go": 'package q\nimport ("testing"; "example.com/m/p")\n'
    "func TestQ(t *testing.T) { p.UsedElsewhere() }",
    "untested/u.go": "package untested\nfunc F() int {\nreturn 1\n}",
}


@pytest.mark.parametrize("command", ["pytest", "pytest -p xdist.plugin -n 1", "python -m unittest"])
def test_python_lines_are_traced_in_tests_and_their_children(run_verify_command, command):
    files = {"app.py": APP, "unused.py": UNUSED, "test_app.py": TESTS}
    result = run_verify_command(f"unset PYTHONPATH; {command}", files, traced_paths=["app.py", "unused.py"])
    assert result.exit_code == 0, result.output
    assert result.unexecuted_lines == {
        "app.py": list_marked_lines(APP),
        "unused.py": list_marked_lines(UNUSED),
    }


@pytest.mark.parametrize(
    "statement",
    [
        "subprocess.run([sys.executable, '-I', '-c', 'pass'])",
        "subprocess.run('true; true', shell=True)",
        "os.system('env true')",
        "process = multiprocessing.get_context('spawn').Process(target=int); process.start(); process.join()",
        "sys.monitoring.use_tool_id(4, 'mine')",
        "exec(open('app.py').read())",
        "os.mkdir('site'); shutil.copy('app.py', 'site'); sys.path.insert(0, 'site'); import app",
    ],
)
def test_python_file_is_unknown_if_it_may_run_untraced(run_verify_command, statement):
    test = f"import multiprocessing, os, shutil, subprocess, sys\ndef test_it():\n    {statement}"
    result = run_verify_command("pytest", {"app.py": APP, "test_app.py": test}, traced_paths=["app.py"])
    assert (result.exit_code, result.unexecuted_lines) == (0, {}), result.output


def test_python_tracer_leaves_other_tracers_working(run_verify_command):
    test = """
        import sys, trace, app
        def test_it():
            sys.monitoring.use_tool_id(sys.monitoring.COVERAGE_ID, "mine")
            tracer = trace.Trace(trace=False)
            tracer.runfunc(app.run_in_child)
            assert [line for _, line in tracer.results().counts] == [13]
    """
    result = run_verify_command("pytest", {"app.py": APP, "test_app.py": test}, traced_paths=["app.py"])
    assert result.exit_code == 0, result.output
    assert 10 in result.unexecuted_lines["app.py"] and 13 not in result.unexecuted_lines["app.py"]


def test_go_lines_are_traced_across_packages_with_unchanged_output(run_verify_command, require_program):
    require_program("go")
    result = run_verify_command("go test ./...", GO_FILES, traced_paths=["p/p.go", "untested/u.go"])
    assert result.unexecuted_lines == {"p/p.go": list_marked_lines(GO_SOURCE)}, result.output
    assert "cover" not in result.output and result.output.count("ok  \t") == 2
    assert (result.exit_code, result.created_files, len(result.report.outcomes)) == (0, [], 2)


def test_go_keeps_the_projects_own_profile(run_verify_command, require_program):
    require_program("go")
    result = run_verify_command("go test -coverprofile=c.out ./p", GO_FILES, traced_paths=["p/p.go"])
    assert (result.created_files, result.unexecuted_lines) == (["c.out"], {})
    assert "coverage: " in result.output


def test_go_file_is_unknown_if_a_test_starts_a_program(run_verify_command, require_program):
    require_program("go")
    test = 'package p\nimport ("testing"; "os/exec")\nfunc TestRun(t *testing.T) { exec.Command("./tool") }'
    result = run_verify_command("go test ./p", GO_FILES | {"p/p_test.go": test}, traced_paths=["p/p.go"])
    assert (result.exit_code, result.unexecuted_lines) == (0, {})
