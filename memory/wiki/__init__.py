"""The project wiki: Markdown files that both users and agents edit."""

from loomwork.memory.wiki.models import WikiPageKind
from loomwork.memory.wiki.wiki import Wiki

__all__ = ["Wiki", "WikiPageKind"]
