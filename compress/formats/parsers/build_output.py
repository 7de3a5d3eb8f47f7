"""Output of package managers and build tools. Successful steps are omitted."""

from loomwork.compress.formats.base import DETAIL, NOISE, SUMMARY
from loomwork.compress.formats.parsers.base import PatternOutputParser

_ERROR_PATTERN = r".*\s(?:[Ee]rror|ERROR|[Ff]ailed|FAILED|fatal|not\ found)(?::|\s|$)"
_PYTHON_PROGRESS_PATTERN = r"""\ *+(?: Collecting\ \S+(?:\ \(from\ .*\))?$
    | Downloading\ \S+(?:\ \([\d.]+\ ?\w+\))?$
    | Using\ cached\ \S
    | Requirement\ already\ satisfied: | Processing\ \S+\.whl
    | Obtaining\ dependency | Installing\ collected\ packages:
    | ━[━╸╺ ]*+[\d.]+/ | [A-Z][\w ().-]+(?::\ started|:\ finished\ with\ status\ 'done'|\.\.\.\ done)$
    | Created\ wheel\ for | Stored\ in\ directory: | Attempting\ uninstall: | Uninstalling\ \S+:$
    | Found\ existing\ installation: | Looking\ in\ indexes:
    | Link\ requires\ a\ different | Found\ link\ | Skipping\ link:
    | (?:copying|creating|adding)\ \S+(?:\ ->\ \S+)?$ | \[notice\]\ )"""
_NODE_PROGRESS_PATTERN = r"""
    npm\ (?:http\ (?:fetch\ \w+\ [23]|cache\ )|timing\ |sill\w*\ |verb\w*\ |info\ (?!run))
    | Progress:\ resolved\ | \[\d/\d\]\ \w+\ \w+.*\.\.\.$"""
_SYSTEM_PROGRESS_PATTERN = r"""(?:Get|Hit):\d+\ | Selecting\ previously | Preparing\ to\ unpack
    | Unpacking\ \S+\ \(
    | Setting\ up\ \S+\ \(
    | Processing\ triggers | \(Reading\ database | go:\ downloading
    | \ +(?:Compiling|Checking|Downloaded|Downloading|Fresh|Adding)\ \S+\ v\d
    | (?:\[INFO\]\ )?(?:Download(?:ing|ed)\ from\ |Progress\ \(\d) | \[INFO\]\ *(?:-{3}.*)?$
    | \[\ *\d+%\]\ (?:Building|Linking|Built\ target)\ | \[\d+/\d+\]\ (?:Building|Linking|Compiling)\b
    | g?make\[\d+\]:\ (?:Entering|Leaving)\ directory
    | >\ Task\ \S+(?:\ UP-TO-DATE|\ NO-SOURCE|\ FROM-CACHE)?$
    | --\ (?:Detecting|Check\ for\ working|Looking\ for|Performing\ Test)\b
    | \w{12}:\ (?:Pulling\ fs|Waiting|Verifying|Download\ complete|Pull\ complete|Already\ exists)
    | \#\d+\ (?:DONE\ |CACHED|sha256:|extracting\ |transferring\ )"""


class BuildOutputParser(PatternOutputParser):
    def __init__(self) -> None:
        super().__init__(
            (SUMMARY, r"Successfully\ installed | Would\ install | (?:added|removed|changed)\ \d+\ package"),
            (
                NOISE,
                f"(?!{_ERROR_PATTERN})"
                f"(?:{_PYTHON_PROGRESS_PATTERN} | {_NODE_PROGRESS_PATTERN} | {_SYSTEM_PROGRESS_PATTERN})",
            ),
            (DETAIL, r"npm\ (?:warn|WARN)\ deprecated\ "),
        )
