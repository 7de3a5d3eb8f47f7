"""Regular expressions that indicate a request's tier. Most match `ParsedUserRequest.prose`."""

import re


def _build_alternation(words: str) -> str:
    """Join the whitespace-separated `words` into an alternation. `_` matches a space or a hyphen."""
    return "(?:" + "|".join(words.split()).replace("_", "[ -]") + ")"


def _compile_phrase_pattern(words: str) -> re.Pattern[str]:
    return re.compile(rf"\b{_build_alternation(words)}\b")


def _compile_prefix_pattern(words: str) -> re.Pattern[str]:
    return re.compile(rf"{_build_alternation(words)}\b")


_FILLER_PHRASE = _build_alternation("""
    hey hi ok okay so and then also but now just please pls plz quick(ly)? q question um ugh btw well maybe
    (can|could|would|will)_(you|u) (can|could)_we lets go_ahead_and try_to help_me
    (i|we)_(want|need|have|would_like)(_you)?_to id_like(_you)?_to we_should need_to
""")
LEADING_FILLER = re.compile(rf"(?:{_FILLER_PHRASE}\b\W*)*")
POLITE_REQUEST = _compile_phrase_pattern("(can|could|would|will)_(you|u) (can|could)_we please pls")
CLAUSE_BREAK = re.compile(r", | - | and | then | but | so ")

CHANGE_VERB = _compile_prefix_pattern("""
    add adjust allow build bump cache change clean convert correct create debug delete deploy design disable
    document drop enable expose extend extract fix generate get_(?!me) handle implement improve increase
    install integrate introduce let(?!_me) make merge migrate move optimi[sz]e patch port prevent put
    redesign refactor remove rename repair replace resolve restructure revert rewrite set ship solve sort
    speed split support swap switch turn update upgrade use validate wire write
""")
INQUIRY_VERB = _compile_prefix_pattern("""
    explain describe summari[sz]e recap tell show_(me|us) list compare clarify walk_(me|us|through) trace
    count find(?!_(a_way|and)) locate identify review audit analy[sz]e assess evaluate estimate understand
    eli5 check_(if|whether|what|how|that) look_(through|over|up)
    give_me_(an?_)?(\\w+_)?(overview|summary|rundown|tour) let_me_know remind_me teach
""")
QUESTION_PREFIX = _compile_prefix_pattern("""
    ((in|on|at|for|from|to)_)?(wh?a?ts?|why|whys|hows?|wheres?|when(?=_(was|is|are|do|does|did|will|should))|which|whos?)
    is are isnt arent does doesnt(?=_(it|the|this|that)) did was were has do_(we|i|you|they|the|these)
    have_we (should|would|will|can|could|shall)_(i|we|it|this|that|the|they) would
    any_(idea|reason|chance|thoughts)
""")
INDIRECT_QUESTION = _compile_phrase_pattern("""
    wonder(ing)? curious no_idea not_sure (dont|do_not|cant)_(understand|get|follow) confused
    trying_to_understand pros_and_cons trade_?offs? thoughts difference_between your_opinion
""")
READ_ONLY_REQUEST = re.compile(
    r"\b(?:(?:dont|do not|without) (?:chang|touch|edit|modify|fix|implement)\w*"
    r"(?: anything| any code| it| yet|\s*(?:[.,!]|$))"
    r"|no (?:code )?(?:changes|edits)\s*(?:[.,!]|$)|read.only question)"
)

DEFECT_PHRASE = _compile_phrase_pattern("""
    bugs? crash\\w* fail\\w* broken breaks hangs? freez\\w* flaky race deadlocks? leak\\w* slow\\w* forever
    regression exceptions? sometimes randomly intermittent\\w* duplicate\\w* doesnt isnt wont cant
""")
CONDITION_WORD = _compile_phrase_pattern("when whenever while unless if after until")
NEW_BEHAVIOR = _compile_phrase_pattern("""
    implement support feature endpoints? refactor optimi[sz]e validat\\w+ handle tests_for script command
    migration be_able_to toggle examples
""")

TRIVIAL_ACTION = _compile_prefix_pattern("""
    rename bump pin reword rephrase capitali[sz]e (re)?format (un)?comment center centre align indent lower
    raise increase decrease swap remove delete drop get_rid mark set change turn_(on|off) enable disable
    s/\\w+ call_it export_the put
""")
TRIVIAL_SUBJECT = _compile_phrase_pattern("""
    typos? (mis)?spel\\w+ grammar wording whitespace indent\\w* newlines? semicolons? commas?(?=_(in|on|at))
    docstrings? a_comment commented type_hints? unused imports import_(of|for|statement) print console.log
    log_(line|message|level) readme changelog licen[sc]e copyright gitignore dockerignore contributors
    colou?r padding margin font bold italic smaller bigger larger labels? tooltip placeholder heading title
    footer alt_text (dead|broken)_link prettier gofmt line_too_long line_\\d+ version_(number|to) one_liner?
    red(?=_instead) green(?=_instead) blue trivial tiny
""")
# The request states the new value, so the edit is mechanical. `¤` is QUOTE_PLACEHOLDER.
EXPLICIT_VALUE = re.compile(
    r"\b(?:to|be|say|says|is|its) (?:¤|v?\d[\d.]*\w{0,3}(?: \w+)?(?:$|[,.]| not\b| in\b))|->|=>|\w=\w|\w@\w"
    r"|\binstead of\b|\brather than\b|\d(?:px|%|rem)"
)
LINT_MESSAGE = re.compile(r"unused|never (?:read|used)|line too long|trailing whitespace|missing semicolon")

COMPLEX_ACTION = _compile_phrase_pattern("""
    migrat(e|ing) re_?(writ(e|ing)|architect\\w*|design|structure|build|platform) overhaul moderni[sz]e
    port(?=_(the|our|this|it|all)) unify consolidate shard decompose rip_out
    (move|moving|switch\\w*)(_us)?_(off|from) (split|break)(?=.*\\binto\\b.*(services|packages|repos))
    design
""")
BUILD_VERB = _compile_prefix_pattern(
    "build create implement write introduce add make design set_up extract replace convert merge turn go"
)
COMPLEX_SUBJECT = _compile_phrase_pattern("""
    architecture monolith monorepo micro_?services (own|separate)_services? distributed
    multi_?(tenan\\w+|region) systems? engine platform framework portal pipeline compiler layer stack saas
    orm event_(driven|sourcing) real_?time offline streaming kubernetes k8s terraform kafka sso saml oauth2?
    oidc rbac access_control encryption i18n internationali[sz]ation gdpr hipaa wcag complian\\w+
    zero_downtime cutover roll_?out backwards?_compat\\w+ state_management versioning
""")
WIDE_SCOPE = _compile_phrase_pattern("""
    everywhere throughout across code_?base entire whole from_scratch end_to_end ground_up
    (app|project|system)_wide
    (all|every)(_of)?(_(our|the))?_(services?|packages?|modules?|endpoints?|screens?|apps?|repos|clients|ids)
    big_(one|change|refactor) major full
""")
NARROW_SCOPE = re.compile(
    r"\b(?:function|method|regex|query|component|widget|paragraph|helper|loop|this (?:file|test|class))\b"
)
# Groups: old major version, new major version.
VERSION_UPGRADE = re.compile(r"\b(?:upgrade|update|go|move)\b.*?\bv?(\d+)[\d.x]* to \D{0,12}(\d+)")
CONJUNCTION = re.compile(r", | and | plus | \+ | also ")

VOCABULARY = frozenset(
    re.findall(
        r"[a-z]{3,}",
        " ".join(
            expression.pattern
            for expression in (
                CHANGE_VERB,
                INQUIRY_VERB,
                QUESTION_PREFIX,
                TRIVIAL_ACTION,
                TRIVIAL_SUBJECT,
                COMPLEX_ACTION,
                COMPLEX_SUBJECT,
                WIDE_SCOPE,
            )
        ),
    )
) | {"how", "what", "where", "who", "redesign", "rewrite", "migrate", "from", "form"}
