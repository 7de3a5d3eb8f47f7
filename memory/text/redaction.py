"""Secret redaction for prose written by users and agents."""

import re

from loomwork.memory.text.formatting import sanitize_text
from loomwork.workers.base.secrets import SecretRedactor

# A value with letters and digits that follows a credential label, such as `password:` or `token is`.
_LABELED_SECRET = re.compile(
    r"""(?i)((?:password|passwd|passphrase|secret|api[ _-]?key|token)"""
    r"""["']?(?: is |\s?[:=]\s?)["'`]?|bearer )"""
    r"""(?![$/~.<\[{]|https?:|(?-i:[A-Z\d]+_[A-Z\d_]+\b)"""
    r"""|(?:sha|argon|[hre]s|base|utf|oauth)-?\d|\d+-?[a-z]+\b)"""
    r"""(?=[^\s"'`]{0,200}\d)(?=[^\s"'`]{0,200}[a-z])[^\s"'`]{6,}[^\s"'`.,;]"""
)


def redact_secrets(text: str, redactor: SecretRedactor) -> str:
    return _LABELED_SECRET.sub(r"\1[secret]", redactor.redact_prose(sanitize_text(text))).strip()
