"""`typing.NamedTuple` without importing `typing`, `annotationlib` and `ast`, which would slow every hook.

For the same reason, the modules that a hook loads use no dataclass, and define their own `TYPE_CHECKING`.
"""

from collections import namedtuple

__all__ = ["NamedTuple"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NamedTuple
else:

    class _NamedTupleType(type):
        def __new__(cls, name, bases, namespace):
            if not bases:
                return super().__new__(cls, name, bases, namespace)
            # The annotations are evaluated here, so they must not name an import that is only for typing.
            fields = list(type(name, (), namespace).__annotations__)
            defaults = [namespace.pop(field) for field in fields if field in namespace]
            return type(name, (namedtuple(name, fields, defaults=defaults),), namespace | {"__slots__": ()})

    class NamedTuple(metaclass=_NamedTupleType):
        pass
