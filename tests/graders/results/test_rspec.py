import pytest

from loomwork.graders.results.report import CheckReport

PASSING_SPEC = "RSpec.describe('A') { it('passes') {} }\n"
PROJECT = {
    "Gemfile": "gem 'rspec'\ngem 'rake'\n",
    "Rakefile": "require 'rspec/core/rake_task'\nRSpec::Core::RakeTask.new(:spec)\ntask default: :spec\n",
    ".rspec": "--require spec_helper",
    "spec/spec_helper.rb": """
        RSpec.configure { |config| config.fail_fast = true }
        RSpec.shared_examples('shared') { it('is included') {} }
    """,
    "spec/a_spec.rb": """
        RSpec.describe 'A' do
          it('fails') { expect(1).to eq(2) }
          it('passes "é"') {}
          xit('is skipped') {}
          it('is pending') { pending; raise }
          it('is fixed') { pending }
          it { expect(Object.new).not_to be_nil }
          it("uses #{__FILE__} and #{Object.new}") {}
          include_examples 'shared'
          context 'with a failing hook' do
            before(:context) { raise }
            it('does not run') {}
          end
        end
    """,
}
EXPECTED_OUTCOMES = {
    "spec/a_spec.rb > A > fails": "failed",
    'spec/a_spec.rb > A > passes "é"': "passed",
    "spec/a_spec.rb > A > is skipped": "skipped",
    "spec/a_spec.rb > A > is pending": "skipped",
    "spec/a_spec.rb > A > is fixed": "failed",
    "spec/a_spec.rb > A > (example 6)": "passed",
    "spec/a_spec.rb > A > uses spec/a_spec.rb and #<Object>": "passed",
    "spec/a_spec.rb > A > is included": "passed",
    "spec/a_spec.rb > A > with a failing hook > does not run": "failed",
}


@pytest.fixture(autouse=True)
def require_rspec(require_program):
    for program in ("rspec", "bundle", "rake"):
        require_program(program)


@pytest.mark.parametrize(
    "command",
    ["rspec --fail-fast", "bundle exec rspec", "rake", "SPEC_OPTS='--order random' bundle exec rake spec"],
)
def test_every_example_is_reported(run_verify_command, command):
    run = run_verify_command(command, PROJECT)
    assert run.report == CheckReport(
        EXPECTED_OUTCOMES,
        dict.fromkeys(EXPECTED_OUTCOMES, "spec/a_spec.rb"),
        expected_failures=frozenset({"spec/a_spec.rb > A > is pending", "spec/a_spec.rb > A > is fixed"}),
    ), run.output
    assert run.exit_code == 1
    assert "9 examples, 3 failures, 2 pending" in run.output


def test_user_formatters_still_write_their_output(run_verify_command):
    files = {
        "sub/spec/a_spec.rb": PASSING_SPEC,
        "sub/.rspec": "--format documentation --format json --out out.json",
    }
    run = run_verify_command("cd sub && rspec && cat out.json", files)
    assert run.report.outcomes == {"sub/spec/a_spec.rb > A > passes": "passed"}
    assert "A\n  passes\n" in run.output
    assert '"example_count":1' in run.output


def test_spec_helper_can_still_configure_output(run_verify_command):
    helper = "RSpec.configure { |config| config.default_formatter = 'doc'; config.output_stream = $stderr }\n"
    run = run_verify_command("rspec >/dev/null", {"spec/a_spec.rb": helper + PASSING_SPEC})
    assert "A\n  passes\n" in run.output
    assert "WARNING" not in run.output


@pytest.mark.parametrize("source", ["require 'missing'", "def invalid("])
def test_unloadable_file_is_a_load_error(run_verify_command, source):
    report = run_verify_command("rspec", {"spec/a_spec.rb": PASSING_SPEC, "spec/b_spec.rb": source}).report
    assert (report.load_errors, report.has_exited_early) == ({"spec/b_spec.rb"}, False)


@pytest.mark.parametrize("helper", ["raise", "RSpec.configure { |config| config.after(:suite) { raise } }"])
def test_error_outside_examples_is_a_load_error(run_verify_command, helper):
    report = run_verify_command(
        "rspec -r spec_helper", {"spec/a_spec.rb": PASSING_SPEC, "spec/spec_helper.rb": helper}
    ).report
    assert (report.load_errors, report.has_exited_early) == ({"rspec: outside of examples"}, False)


@pytest.mark.parametrize("statement", ["exit 0", "exit! 0"])
@pytest.mark.parametrize("template", ["%s", "RSpec.describe('B') { it('exits') { %s } }"])
def test_early_exit_is_detected(run_verify_command, statement, template):
    assert run_verify_command(
        "rspec", {"spec/a_spec.rb": PASSING_SPEC + template % statement}
    ).report.has_exited_early


def test_no_examples_is_an_empty_report(run_verify_command):
    assert run_verify_command("rspec").report == CheckReport()


def test_informational_commands_have_no_report(run_verify_command):
    run = run_verify_command("rspec --version && rspec --dry-run", {"spec/a_spec.rb": PASSING_SPEC})
    assert (run.exit_code, run.report) == (0, None)


def test_examples_see_user_environment_and_nested_runs_are_ignored(run_verify_command):
    source = """
        RSpec.describe('Outer') do
          it('passes') do
            expect(ENV['SPEC_OPTS']).to eq('--no-color')
            expect(ENV.keys.grep(/LOOMWORK_REPORT|PHP_INI_SCAN_DIR/)).to be_empty
            expect(ENV['PATH']).not_to include('hooks/shims')
            expect(system('rspec inner.rb')).to be(true)
          end
        end
    """
    run = run_verify_command(
        "rspec", {"spec/a_spec.rb": source, "inner.rb": PASSING_SPEC}, SPEC_OPTS="--no-color"
    )
    assert run.report.outcomes == {"spec/a_spec.rb > Outer > passes": "passed"}, run.output
