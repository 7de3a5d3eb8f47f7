"""English word classes and tool names for parsing and comparing statements.

The content words are those of software projects. Benchmarks also have facts about people, places, offices
and sports, and no word of those domains belongs here.
"""

from loomwork.memory.text.stemming import parse_word_set, stem_word


def _parse_word_groups(text: str) -> list[list[str]]:
    return [group.split() for group in text.split("|")]


def _parse_stem_set(text: str) -> frozenset[str]:
    return frozenset(map(lemmatize_word, text.split()))


_IRREGULAR_VERB_FORMS = _parse_word_groups(
    """be is are am was were been being | have has had | do does did | use uses used using | go goes went |
    write wrote written rewrite rewritten rewrote | build built | run ran | keep kept | hold held | send
    sent | take took taken | lead led | make made | choose chose chosen |
    forbid forbidden | begin began | become became | break broke broken | find found | pay
    paid | get got | give gave given"""
)
_BASE_FORMS = {form: forms[0] for forms in _IRREGULAR_VERB_FORMS for form in forms}


def lemmatize_word(word: str) -> str:
    return stem_word(_BASE_FORMS.get(word, word))


HAVE_STEM = lemmatize_word("have")
ARTICLES = parse_word_set("the a an our its their my this these")
INDEFINITE_DETERMINERS = parse_word_set("a an one some another many several most few")
COPULAS = parse_word_set("is are am was were be been being")
AUXILIARIES = COPULAS | parse_word_set("has have had do does did must should shall can may will")
PREPOSITIONS = parse_word_set(
    """of in on at by for with from to into as under over after before between through via per during
    without within above below behind against across about inside outside until since"""
)
CONNECTIVES = parse_word_set("and or but that which who where when while because so unless except if , ( ) ;")
NEGATIONS = parse_word_set("not no never")
# Words that are irrelevant to the subject and the value.
FILLER_WORDS = parse_word_set(
    "now currently today still always all just exactly about approximately roughly solely"
)
CHANGE_ADVERBS = parse_word_set("now anymore instead nowadays henceforth again rewritten")
ADDITIVE_WORDS = parse_word_set("also too additionally another additional likewise alternatively sometimes")
HEDGES = parse_word_set(
    """might maybe perhaps possibly probably could would will if whether proposed propose proposal
    considered considering planning planned want wants hope hopes tried evaluating previously formerly
    originally"""
)
PAST_FORMS = parse_word_set(
    "was were had did took ran wrote built went sent made chose began became broke found got"
)
PROJECT_SYNONYMS = _parse_stem_set("we project repo repository codebase")

_CARDINAL_WORDS = _parse_word_groups("zero one two three four five six seven eight nine ten eleven twelve")[0]
NUMBER_WORDS = {word: str(value) for value, word in enumerate(_CARDINAL_WORDS)}
NUMBER_WORDS |= {
    "fifteen": "15",
    "twenty": "20",
    "thirty": "30",
    "fifty": "50",
    "sixty": "60",
    "ninety": "90",
}
MONTHS = parse_word_set(
    "january february march april may june july august september october november december"
)
WEEKDAYS = parse_word_set("monday tuesday wednesday thursday friday saturday sunday")
UNITS = {  # unit name -> (dimension, size)
    name: (dimension, size)
    for dimension, units in {
        "time": {
            "ms millisecond": 1,
            "s sec second": 1000,
            "min minute": 60_000,
            "h hr hour": 3_600_000,
            "d day": 86_400_000,
            "week": 604_800_000,
            "month": 2_592_000_000,
            "year": 31_536_000_000,
        },
        "size": {"byte": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
        | {"kib ki": 2**10, "mib mi": 2**20, "gib gi": 2**30, "tib ti": 2**40},
        "share": {"% percent": 1},
        "clock": {"am": 1, "pm": 2},
        "date": dict.fromkeys(MONTHS, 1),
    }.items()
    for names, size in units.items()
    for singular in names.split()
    for name in ((singular, f"{singular}s") if len(singular) > 1 else (singular,))
}

# Verbs that can have several objects at once: a second object does not replace the first.
MULTI_VALUED_VERBS = _parse_stem_set(
    """support accept include contain depend import export provide offer handle cover expose return raise
    throw reject ignore skip block add fix test work compatible available translate call emit log check
    review implement integrate affect document mention compliant open parse render show track own
    maintain exclude index"""
)
# Verbs that have only one object after these prepositions: "written in Go", "owned by Atlas".
_SINGLE_VALUED_GROUPS = _parse_word_groups(
    """write in | host on at by | own by | license under | live in at under | hash with |
    assign to | store in as | pin to at | default to | lead by | keep in under | serve at"""
)
SINGLE_VALUED_VERBS = {
    lemmatize_word(verb): frozenset(prepositions) for verb, *prepositions in _SINGLE_VALUED_GROUPS
}
# Verbs with several senses: "written in" takes a language or a format, "stored in" a service or a region.
AMBIGUOUS_VERBS = _parse_stem_set("write store keep serve")
OWNERSHIP_VERBS = _parse_stem_set("own lead maintain")
NAMING_VERBS = _parse_stem_set("name call")
SCHEDULING_VERBS = _parse_stem_set("schedule start begin end expire close due")
# A number after one of these words is a limit or a rate, which has a single value.
LIMIT_WORDS = _parse_stem_set("below above least most need require limit cap pin exceed batch")
UNIT_LIMIT_WORDS = _parse_stem_set("over under within after every")  # only with a unit: not "under 3.12"
# Verbs whose object is unique in its category: one package manager, one thread count.
SELECTION_VERBS = _parse_stem_set(
    """be use build run manage format lint install generate bundle compile power serve base require need
    target have allow keep hold stay retry limit cap start expire last wait cut rotate schedule retain set
    time cache configure deploy package cost valid standardize prefer choose encrypt sign happen"""
)
CHANGE_VERBS = _parse_stem_set(
    """move switch migrate change upgrade downgrade bump raise lower increase decrease reduce extend shorten
    rename update convert replace drop remove abandon retire deprecate relocate transfer discontinue
    scale port swap"""
)
COMPLETION_VERBS = _parse_stem_set(
    "stop end finish fix resolve lift delete revert disable enable adopt extract double halve"
)
SERVING_VERBS = _parse_stem_set("run be serve listen")
ASSIGNMENT_VERBS = SELECTION_VERBS | CHANGE_VERBS | frozenset(SINGLE_VALUED_VERBS)
VERBS = (
    (MULTI_VALUED_VERBS | ASSIGNMENT_VERBS)
    | _parse_stem_set(
        "go come take send read listen talk connect post publish maintain verify point ship fail"
    )
    | _parse_stem_set("get make mean pass rely produce consume create load fetch sit avoid put commit")
)
NOUN_VERB_HOMOGRAPHS = _parse_stem_set(
    """test log build run import export check commit call host store name limit cache package return block
    update change point post load fix format target default review document deploy install upgrade set time
    schedule bundle cost lead track show cap"""
)
IMPERATIVES = _parse_stem_set("use run prefer avoid keep install put write always never do")

# The value of a property noun may be any word. The other attribute nouns are roles, whose value is a name.
PROPERTY_NOUNS = _parse_stem_set(
    """level branch name mode format version size limit timeout ttl port hostname url address path directory
    region zone target strategy policy algorithm scheme encoding style theme colour color prefix
    status state focus priority deadline date day schedule interval frequency threshold count number value
    timezone locale currency indentation tier lifetime duration retention owner lead manager codename"""
)
ATTRIBUTE_NOUNS = PROPERTY_NOUNS | _parse_stem_set(
    """host endpoint folder maintainer contact framework
    library engine backend provider vendor database db datastore store broker queue orm linter formatter
    bundler compiler runner runtime platform image license licence protocol goal point command tool system
    driver model bucket channel domain editor shell"""
)
QUALITY_ADJECTIVES = _parse_stem_set(
    """slow fast big small large long short high low good bad new old wrong right strict simple complex
    important read-only visible secret public private empty safe unique optional mandatory stable busy away
    unknown unclear sensitive global"""
)
UNIQUENESS_ADJECTIVES = _parse_stem_set(
    "default primary current main preferred active canonical chosen only latest"
)
MULTI_INSTANCE_NOUNS = _parse_stem_set(
    "bug issue problem error failure cause fix example exception reason warning risk option reference"
)

# The words in each group are mutually exclusive.
_ANTONYM_WORD_GROUPS = _parse_word_groups(
    """enabled disabled | on off | true false | yes no | allowed permitted forbidden prohibited disallowed
    banned | required mandatory optional | public private | open closed | manual automatic automated |
    manually automatically | synchronous asynchronous | synchronously asynchronously | sync async | blocked
    unblocked | passing failing | green red | up down | mutable immutable | stateful stateless | supported
    unsupported | stable unstable flaky | locked unlocked | encrypted unencrypted | tabs spaces | progress
    pending complete completed done finished | hourly daily nightly weekly fortnightly monthly quarterly
    yearly | broken fixed | active inactive"""
)
ANTONYM_GROUPS = [frozenset(map(lemmatize_word, group)) for group in _ANTONYM_WORD_GROUPS]
# Groups of interchangeable tools. A project uses one tool from each of these groups.
_PROJECT_EXCLUSIVE_GROUPS = _parse_word_groups(
    """npm yarn pnpm bun | pip poetry pipenv uv pdm | black ruff yapf autopep8 | flake8 pylint ruff | jest
    mocha vitest jasmine ava | webpack vite rollup parcel esbuild | maven gradle bazel | react vue angular
    svelte | jenkins circleci travis buildkite teamcity github-actions gitlab-ci | git mercurial svn |
    eslint tslint biome"""
)
# A project uses one tool from each of these groups per purpose.
_PURPOSE_EXCLUSIVE_GROUPS = _parse_word_groups(
    """jekyll hugo gatsby docusaurus | flutter react-native xamarin ionic | celery rq dramatiq temporal | s3
    gcs r2 minio | postgres postgresql mysql mariadb sqlite oracle mongodb dynamodb cassandra cockroachdb
    duckdb | redis memcached valkey | kafka rabbitmq sqs nats activemq pulsar | elasticsearch opensearch
    solr meilisearch algolia | django flask fastapi rails express fastify koa | aws gcp azure heroku netlify
    vercel render fly.io | pytest unittest nose | cypress playwright selenium puppeteer | terraform pulumi
    cloudformation | mypy pyright | nginx apache caddy traefik haproxy | sequelize prisma typeorm drizzle |
    stripe paypal adyen braintree | json yaml toml xml ini | rest graphql grpc soap | bcrypt scrypt argon2
    argon2id pbkdf2 | redux zustand mobx |
    sendgrid mailgun postmark ses | sphinx mkdocs | python go rust java kotlin ruby typescript javascript
    php scala swift c c++ c# elixir haskell ocaml clojure perl dart zig coffeescript"""
)
PROJECT_EXCLUSIVE_TOOLS = list(map(frozenset, _PROJECT_EXCLUSIVE_GROUPS))
ALTERNATIVE_TOOLS = PROJECT_EXCLUSIVE_TOOLS + list(map(frozenset, _PURPOSE_EXCLUSIVE_GROUPS))
