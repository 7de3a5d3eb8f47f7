"""Multi-module builds, offline, with the plugins and JUnit from Debian's Maven repository."""

from pathlib import Path

import pytest

DEBIAN_REPOSITORY = Path("/usr/share/maven-repo")
MAVEN_OPTIONS = "-B -o -s settings.xml"
FAILING_BODY = "org.junit.Assert.fail();"


def build_test_class(module, body=""):
    name = f"{module.title()}Test"
    source = f"public class {name} {{ @org.junit.Test public void runs() {{ {body} }} }}"
    return {f"{module}/src/test/java/{name}.java": source}


def format_coordinates(group, artifact, version):
    return f"<groupId>{group}</groupId><artifactId>{artifact}</artifactId><version>{version}</version>"


def format_plugin(name):
    artifact = f"maven-{name}-plugin"
    version = next((DEBIAN_REPOSITORY / "org/apache/maven/plugins" / artifact).glob("*/*.jar")).parent.name
    return f"<plugin>{format_coordinates('org.apache.maven.plugins', artifact, version)}</plugin>"


def build_sources(core_test_body):
    """`app` depends on `core`, and `util` is independent."""
    return {
        "core/src/main/java/Core.java": "public class Core {}",
        **build_test_class("core", core_test_body),
        **build_test_class("app", "new Core();"),
        **build_test_class("util"),
    }


@pytest.fixture
def build_maven_project(require_program, tmp_path_factory):
    require_program("mvn")
    if not (DEBIAN_REPOSITORY / "org/apache/maven/plugins/maven-surefire-plugin").is_dir():
        require_program("libsurefire-java")
    # Maven writes to its local repository, so that must not be the system's directory.
    repository = tmp_path_factory.getbasetemp() / "maven-repository"
    settings = f"""<settings><localRepository>{repository}</localRepository><mirrors><mirror>
        <id>debian</id><mirrorOf>*</mirrorOf><url>{DEBIAN_REPOSITORY.as_uri()}</url></mirror></mirrors></settings>"""
    parent = format_coordinates("example", "parent", "1")
    junit = format_coordinates("junit", "junit", "4.x")
    plugins = "".join(map(format_plugin, ["resources", "compiler", "surefire"]))
    header = "<project><modelVersion>4.0.0</modelVersion>"
    core_dependency = f"<dependency>{format_coordinates('example', 'core', '1')}</dependency>"
    files = {
        "settings.xml": settings,
        ".mvn/maven.config": "-Daether.offline.protocols=file",
        ".mvn/jvm.config": "-XX:TieredStopAtLevel=1",
        "pom.xml": f"""{header}{parent}<packaging>pom</packaging>
            <modules><module>core</module><module>app</module><module>util</module></modules>
            <properties><maven.compiler.release>11</maven.compiler.release></properties>
            <dependencies><dependency>{junit}</dependency></dependencies>
            <build><plugins>{plugins}</plugins></build>
            </project>""",
    }
    for module in ("core", "app", "util"):
        files[f"{module}/pom.xml"] = (
            f"{header}<parent>{parent}</parent><artifactId>{module}</artifactId>"
            f"<dependencies>{core_dependency if module == 'app' else ''}</dependencies></project>"
        )
    return lambda core_test_body: files | build_sources(core_test_body)


def test_maven_runs_dependent_modules_and_still_fails(run_verify_command, build_maven_project):
    run = run_verify_command(f"mvn {MAVEN_OPTIONS} -q test", build_maven_project(FAILING_BODY))
    expected = {"CoreTest.runs": "failed", "AppTest.runs": "passed", "UtilTest.runs": "passed"}
    assert (run.exit_code, run.report.outcomes, run.report.load_errors) == (1, expected, set()), run.output
    assert "[INFO]" not in run.output


def test_passing_maven_build_runs_once_and_succeeds(run_verify_command, build_maven_project):
    run = run_verify_command(f"mvn {MAVEN_OPTIONS} -pl core test", build_maven_project(""))
    assert (run.exit_code, run.report.outcomes) == (0, {"CoreTest.runs": "passed"}), run.output
    assert run.output.count("BUILD SUCCESS") == 1


@pytest.mark.parametrize("body", ["missing();", "System.exit(0);"], ids=["compile_error", "exit"])
def test_maven_module_without_results_is_a_load_error(run_verify_command, build_maven_project, body):
    run = run_verify_command(f"mvn {MAVEN_OPTIONS} -pl core test", build_maven_project(body))
    assert (run.exit_code, run.report.load_errors) == (1, {"core"}), run.output


def test_maven_fails_when_logging_hides_the_build_status(run_verify_command, build_maven_project):
    files = build_maven_project(FAILING_BODY)
    files[".mvn/maven.config"] += "\n--quiet"
    assert run_verify_command(f"mvn {MAVEN_OPTIONS} -pl core test", files).exit_code == 1


def test_maven_started_by_path_runs_independent_modules(
    run_verify_command, build_maven_project, get_tool_path
):
    """mvnw starts Maven by its path too."""
    bin_directory = get_tool_path("maven", "mvn").partition(":")[0]
    run = run_verify_command(f"'{bin_directory}/mvn' {MAVEN_OPTIONS} test", build_maven_project(FAILING_BODY))
    assert run.report.outcomes == {"CoreTest.runs": "failed", "UtilTest.runs": "passed"}, run.output
    assert run.exit_code == 1


def test_gradle_runs_every_module_and_still_fails(run_verify_command, get_tool_path, tmp_path):
    files = build_sources(FAILING_BODY) | {
        "settings.gradle": "include 'core', 'app', 'util'",
        "build.gradle": """
            subprojects {
                apply plugin: 'java'
                def jars = ['junit4', 'hamcrest'].collect { "/usr/share/java/${it}.jar" }
                dependencies { testImplementation files(jars) }
            }
            project(':app') { dependencies { implementation project(':core') } }
        """,
    }
    run = run_verify_command(
        "gradle --offline --no-daemon :core:test :app:test :util:test",
        files,
        PATH=get_tool_path("gradle", "gradle"),
        GRADLE_USER_HOME=str(tmp_path / "gradle"),
        JAVA_TOOL_OPTIONS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",  # for short-lived JVMs
    )
    expected = {"CoreTest.runs": "failed", "AppTest.runs": "passed", "UtilTest.runs": "passed"}
    assert (run.exit_code, run.report.outcomes) == (1, expected), run.output
