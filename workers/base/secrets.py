"""Finds credentials: the values of secret environment variables, and common key formats.

A value that is a short lowercase word, such as POSTGRES_PASSWORD=postgres, also occurs in paths, test names
and prose. Such a word is a credential only where its context presents it as one. Elsewhere it is redacted
reversibly, as `[secret NAME]`, and `restore_words` recovers it for agents and commands.
"""

import os
import re
from collections.abc import Mapping

_REDACTION_PLACEHOLDER = b"[secret]"
_MIN_SECRET_LENGTH = 8
_SECRET_NAME = re.compile(
    r"SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|APIKEY|(?:^|_)(?:KEY|TOKEN|PASS|PAT|AUTH)(?:$|_(?!SOCK))",
    re.IGNORECASE,
)
PRIVATE_KEY_START = b"-----BEGIN "

# Each pattern starts with a literal, which keeps a search of a long log fast.
_KEY_FORMATS = {
    "a private key": rb"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:[\w+/=\s\\:,]|-(?!-)){16,}"
    rb"(?:-----END [A-Z ]*-----)?",
    "an Anthropic or OpenAI key": rb"sk-(?<![\w-]sk-)(?:(?:ant|proj|svcacct|or)-[\w-]{20,}|[A-Za-z0-9]{32,})",
    "a GitHub token": rb"gh[pousr]_[A-Za-z0-9]{30,}",
    "a fine-grained GitHub token": rb"github_pat_\w{40,}",
    "a GitLab token": rb"glpat-[\w-]{20,}",
    "an AWS access key": rb"A[KS]IA(?<!\wA[KS]IA)[A-Z0-9]{16}\b",
    "a Google API key": rb"AIza[\w-]{35}",
    "a Slack token": rb"xox[abprs]-[\w-]{20,}",
    "a Stripe key": rb"k_live_[A-Za-z0-9]{20,}",
    "an npm token": rb"npm_[A-Za-z0-9]{36}",
    "a PyPI token": rb"pypi-AgE[\w-]{50,}",
    "a Hugging Face token": rb"hf_[A-Za-z0-9]{34}",
}
_URL_PASSWORD = rb"(://[^\s/:@]{0,200}:)([^\s/@]{4,200})@"
_MAX_WORD_LENGTH = 15
_PLAIN_URL = re.compile(r"[a-z]+://[^\s@?#]+")
# Words, each with at most a version number, or a host and port. `user:password` does not match.
_SETTING_VALUE = re.compile(
    r"(?:[A-Za-z]+\d{0,3}|\d{1,3})(?:[-_./, ](?:[A-Za-z]+\d{0,3}|\d{1,3}))*(?::\d{1,5})?"
)
_AUTH_SCHEME = re.compile(
    r"(?i)(?:\w+[-_.])*(?:disabled|enabled|required|optional|oauth2?|oidc|sso|ldap|auth)(?:[-_.]\w+)*"
)
# 16 characters with no separator, among them a digit or a capital letter after the first.
_RANDOM_TEXT = re.compile(
    rb"[A-Za-z0-9+](?=[a-z+]{0,14}[0-9]|[A-Za-z+]{0,12}[A-Z][a-z]?[A-Z])[A-Za-z0-9+]{15}"
)
_PLACEHOLDER_WORDS = frozenset(
    {b"a", b"ant", b"api", b"auth", b"goes", b"key", b"my", b"password", b"secret", b"sk", b"token", b"value"}
)
_FILLER = re.compile(
    rb"(?i:example|placeholder|redacted|changeme|replace_?me|dummy|sample|abcdefg[h-z]*)|your|Your|YOUR|fake|Fake|FAKE"
    rb"|(?<![A-Za-z0-9])(?i:test|here|insert|todo)(?![A-Za-z0-9])|0?123456(?:7(?:89?0?)?)?|(\w)\1{5,}"
)
# Each alternative starts with a literal and is matched against lowercased text, which keeps the search fast.
_CREDENTIAL_LABEL = (
    rb"(?:secret|pass(?:word|wd|phrase)?|pwd|credentials?|key|token|auth|_pat)(?:_\w{1,40})?"
    rb"""(?:\\?["']?[ \t]*[:=][ \t]*| is | )\\?["'`]?"""
)


class SecretRedactor:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._patterns_by_kind = {kind: re.compile(pattern) for kind, pattern in _KEY_FORMATS.items()}
        names_by_value = {
            os.fsencode(line): name
            for name, value in environment.items()
            if _SECRET_NAME.search(name) and not name.startswith("GIT_CONFIG_KEY_")
            for line in value.splitlines()
            if len(line) >= _MIN_SECRET_LENGTH
            and not (line.startswith("-----") or os.path.exists(line) or _is_public_setting(name, line))
        }
        self._names_by_value = dict(sorted(names_by_value.items(), key=lambda item: -len(item[0])))
        self._names_by_word = {
            value: name
            for value, name in self._names_by_value.items()
            if value.isalpha() and value.islower() and len(value) <= _MAX_WORD_LENGTH
        }
        # A word that is part of its variable's name is public.
        self._names_by_private_word = {
            word: name for word, name in self._names_by_word.items() if word.decode() not in name.lower()
        }

    def redact_bytes(self, data: bytes) -> bytes:
        """Redact `data` for storage or display."""
        data = self.redact_credentials(data)
        for word, name in self._names_by_word.items():
            data = data.replace(word, _format_reference(name))
        return data

    def redact_text(self, text: str) -> str:
        return self.redact_bytes(text.encode(errors="replace")).decode(errors="replace")

    def restore_words(self, text: str) -> str:
        """Undo the reversible part of `redact`. Credentials stay redacted."""
        for word, name in self._names_by_word.items():
            text = text.replace(_format_reference(name).decode(), word.decode())
        return text

    def redact_credentials(self, data: bytes) -> bytes:
        """Like `redact`, but keep words where they are not used as credentials."""
        data = self._redact_key_formats(data)
        for value in self._names_by_value:
            data = self._replace_credential(data, value, _REDACTION_PLACEHOLDER)
        return _redact_url_passwords(data)

    def redact_credentials_text(self, text: str) -> str:
        return self.redact_credentials(text.encode(errors="replace")).decode(errors="replace")

    def redact_prose(self, text: str) -> str:
        """Like `redact_text`, but keep public words, and any word inside a path or an identifier."""
        text = self.redact_credentials_text(text)
        for word, name in self._names_by_private_word.items():
            text = re.sub(rf"(?<![\w/]){word.decode()}(?![\w/]|\.\w)", _format_reference(name).decode(), text)
        return text

    def has_secret(self, data: bytes) -> bool:
        return self.redact_credentials(data) != data or any(
            word in data for word in self._names_by_private_word
        )

    def replace_with_references(self, command: str) -> str:
        """Replace each variable's secret value with `[secret NAME]`. `resolve_references` reverses this."""
        data = os.fsencode(command)
        for value, name in self._names_by_value.items():
            data = self._replace_credential(data, value, _format_reference(name))
        return os.fsdecode(data)

    def mask_credentials(self, text: str, *, keep_url_passwords: bool = False) -> str:
        """Like `replace_with_references`, and also redact the credentials that no variable contains."""
        data = self._redact_key_formats(os.fsencode(self.replace_with_references(text)))
        return os.fsdecode(data if keep_url_passwords else _redact_url_passwords(data))

    def _redact_key_formats(self, data: bytes) -> bytes:
        for pattern in self._patterns_by_kind.values():
            data = pattern.sub(_REDACTION_PLACEHOLDER, data)
        return data

    def _replace_credential(self, data: bytes, value: bytes, replacement: bytes) -> bytes:
        if value not in self._names_by_word:
            return data.replace(value, replacement)
        offsets = _find_credential_offsets(data, value)
        starts, ends = [0, *(offset + len(value) for offset in offsets)], [*offsets, len(data)]
        return replacement.join(data[start:end] for start, end in zip(starts, ends, strict=True))

    def resolve_references(self, text: str) -> str:
        for value, name in self._names_by_value.items():
            text = text.replace(f"[secret {name}]", os.fsdecode(value))
        return text

    def find_added_credential(self, before: bytes, after: bytes) -> str | None:
        """Describe a credential that is in `after` but not in `before`, or return None."""
        for value, name in self._names_by_value.items():
            # A word such as "postgres" is a common test password, and is not a leak in source code.
            is_public = (value.isalpha() and len(value) <= _MAX_WORD_LENGTH) or _is_placeholder_value(value)
            if not is_public and value in after and value not in before:
                return f"the value of ${name}"
        for kind, pattern in self._patterns_by_kind.items():
            if any(key not in before and not _is_placeholder_key(key) for key in pattern.findall(after)):
                return kind
        return None


def _is_public_setting(name: str, value: str) -> bool:
    """Whether the variable `name` configures authentication, as AUTH_PROVIDER does, and is no credential."""
    if _RANDOM_TEXT.search(os.fsencode(value)):
        return False
    if _PLAIN_URL.fullmatch(value):
        return "SECRET" not in name.upper()
    other_words = re.sub(r"(?i)AUTH", "", name)
    # A name that ends in AUTH, such as BASIC_AUTH, usually contains the credential itself.
    pattern = _SETTING_VALUE if not name.upper().endswith("AUTH") else _AUTH_SCHEME
    return not _SECRET_NAME.search(other_words) and bool(pattern.fullmatch(value))


def _is_placeholder_key(credential: bytes) -> bool:
    """Whether `credential` has filler text, and no random part that could be a real key beside it."""
    remainder = _FILLER.sub(b" ", credential)
    return remainder != credential and not _RANDOM_TEXT.search(remainder)


def _is_placeholder_value(value: bytes) -> bool:
    """Whether `value` is only filler text. A password may contain some, and need not look random."""
    remainder = _FILLER.sub(b" ", value)
    return remainder != value and _PLACEHOLDER_WORDS.issuperset(re.findall(rb"[^\W_]+", remainder.lower()))


def _format_reference(name: str) -> bytes:
    return os.fsencode(f"[secret {name}]")


def _redact_url_passwords(data: bytes) -> bytes:
    return re.sub(_URL_PASSWORD, rb"\1" + _REDACTION_PLACEHOLDER + b"@", data)


def _find_credential_offsets(data: bytes, word: bytes) -> list[int]:
    """Return the offsets where `word` has a credential label, is a URL's password, or is alone on a line."""
    if word not in data:
        return []
    text, token = data.lower(), word + rb"(?!\w|[./]\w)"  # not the start of an identifier or a path
    patterns = (
        _CREDENTIAL_LABEL + token,
        rb"bearer " + token,
        rb" -p[\"']?" + token,
        rb":" + word + rb"(?=@)",
        word + rb"(?<![^\r\n]" + word + rb")(?![^\r\n])",
    )
    offsets = {match.end() - len(word) for pattern in patterns for match in re.finditer(pattern, text)}
    return sorted(offset for offset in offsets if data.startswith(word, offset))
