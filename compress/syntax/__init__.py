"""Parses source code into syntax trees and declarations."""

from loomwork.compress.syntax.declaration_finder import SourceDeclaration, find_declarations
from loomwork.compress.syntax.languages import get_path_language, parse_source

__all__ = ["SourceDeclaration", "find_declarations", "get_path_language", "parse_source"]
