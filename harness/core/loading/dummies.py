"""The objects that stand in for what a subject imports. They let a module load, and nothing more."""

import builtins
import inspect
import re
import sys
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from ..subjects import is_library
from . import objections

_PROBE = re.compile(r"available|installed", re.IGNORECASE)
_CLASS_NAME = re.compile(r"_*[A-Z]\w*[a-z]\w*")


class StandInUsed(BaseException):
    """It is no `Exception`, so that a subject's fallback does not hide it."""


def _refuse(what_happened: str) -> NoReturn:
    reason = f"{what_happened}. Install its package, or give it a value with stand_ins(given=...)"
    objections.record(reason)
    raise StandInUsed(reason)


def _is_asked_by_a_library() -> bool:
    """`typing`, `dataclasses` and `inspect` compare, hash and print whatever a signature holds."""
    frame = sys._getframe()
    while frame.f_code.co_filename == __file__ and frame.f_back:
        frame = frame.f_back
    # A subject may be installed too, but its modules have builtins of their own.
    return is_library(frame.f_code.co_filename) and frame.f_builtins is vars(builtins)


@dataclass
class Usage:
    law_is_running: bool = False
    modules_loading: int = 0
    """A module that a law imports late may still decorate and subclass."""
    assumed: set[str] = field(default_factory=set)
    """What stand-ins answered or did in the place of the real thing."""

    def touch(self, name: str) -> None:
        """For a use that gives another stand-in, which a module may make as it loads."""
        if self.law_is_running and not self.modules_loading:
            _refuse(f"the stand-in for {name} was used while a law ran")

    def read(self, name: str) -> NoReturn:
        """For a use that would give a real value. Made as a module loads, that could steer any law later."""
        self.touch(name)
        _refuse(f"the stand-in for {name} was asked for its value while a module loaded")

    def inspect(self, name: str) -> None:
        """As `read`, but a library may do it while a module loads."""
        self.touch(name)
        if not _is_asked_by_a_library():
            self.read(name)


usage = Usage()


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


class _Base:
    """Marks the classes that stand in for base classes."""


def may_lack_it_for_a_stand_in(error: BaseException) -> bool:
    """Whether an attribute was missed on a class, or through `super()`, that the real base class may have."""
    owner = error.obj if isinstance(error, AttributeError) else None
    owner = owner.__thisclass__ if type(owner) is super else owner  # pyright: ignore[reportAttributeAccessIssue, reportOptionalMemberAccess]
    return isinstance(owner, type) and _Base in owner.__mro__


def _base_class(name: str) -> type:
    class StandInBase(_Base):
        def __init__(self, *args: object, **kwargs: object) -> None:
            usage.touch(name)
            if args or kwargs:
                usage.assumed.add(f"{name} ignores its arguments")

        def __init_subclass__(cls, **kwargs: object) -> None:
            pass

        def __class_getitem__(cls, item: object) -> type:
            return cls

        def __getattr__(self, attribute: str) -> Any:
            if hasattr(super(), "__getattr__"):
                return super().__getattr__(attribute)  # pyright: ignore[reportAttributeAccessIssue]
            if not _is_special(attribute):
                usage.touch(f"{name}.{attribute}")
            raise AttributeError(attribute)

    return StandInBase


def _attribute(owner: str, name: str, given: dict[str, object]) -> Any:
    path = f"{owner}.{name}"
    if path in given:
        return given[path]
    if name == "__version__":
        usage.assumed.add(f"{path} is 0.0.0")
        return "0.0.0"
    if _is_special(name):
        raise AttributeError(name)
    if name[0].isupper() and name.endswith(("Error", "Exception", "Warning")):
        return type(name, (Warning if name.endswith("Warning") else Exception,), {"__module__": owner})
    return StandIn(path, given)


class StandIn:
    """A class, function or value. It can be passed around, but has no truth, items, number or text."""

    def __init__(self, name: str, given: dict[str, object]) -> None:
        self.__name, self.__given = name, given
        self.__name__ = self.__qualname__ = name.rpartition(".")[2]

    def __repr__(self) -> str:
        return f"<StandIn {self.__name}>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_StandIn__"):  # A copy is asked for these before it has them.
            raise AttributeError(name)
        return vars(self).setdefault(name, _attribute(self.__name, name, self.__given))

    def __call__(self, *args: Any, **kwargs: object) -> Any:
        usage.touch(self.__name)
        if (
            len(args) == 1
            and not kwargs
            and (inspect.isroutine(args[0]) or isinstance(args[0], type | property))
        ):
            usage.assumed.add(f"@{self.__name.removesuffix('()')} changes nothing")
            return args[0]
        return StandIn(f"{self.__name}()", self.__given)

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (_base_class(self.__name),)

    def __bool__(self) -> bool:
        """An optional back end stays off. While a law runs, only a probe such as `is_x_available` may ask."""
        if not _PROBE.search(self.__name__):
            usage.touch(self.__name)
        if not _is_asked_by_a_library():
            usage.assumed.add(f"{self.__name} is false")
        return False

    def __instancecheck__(self, other: object) -> bool:
        usage.assumed.add(f"nothing is a {self.__name}")
        return False

    __subclasscheck__ = __instancecheck__

    def __or__(self, other: object) -> Any:
        """`Missing | int` is `int`, so that `isinstance` still knows the real half."""
        return other if isinstance(other, type) else self

    __ror__ = __or__

    def __eq__(self, other: object) -> bool:
        """It may stand for a constant, such as the id of padding. A class equals only itself."""
        if self is not other and not (isinstance(other, type) and _CLASS_NAME.fullmatch(self.__name__)):
            usage.inspect(self.__name)
        return self is other

    def __hash__(self) -> int:
        """A class, or a member of one such as an enum's, may be a key."""
        if not any(map(_CLASS_NAME.fullmatch, self.__name.split(".")[-2:])):
            usage.inspect(self.__name)
        return id(self)

    def __str__(self) -> str:
        usage.inspect(self.__name)
        return repr(self)

    def __iter__(self) -> NoReturn:
        usage.read(self.__name)

    def __index__(self) -> NoReturn:
        usage.read(self.__name)

    def _operate(self, *_: object) -> "StandIn":
        usage.touch(self.__name)
        return self

    __getitem__ = __setitem__ = __enter__ = __exit__ = __neg__ = __invert__ = _operate
    __lt__ = __le__ = __gt__ = __ge__ = __and__ = __rand__ = __pow__ = __matmul__ = __rmatmul__ = _operate
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __mod__ = __rmod__ = _operate
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = _operate


class StandInModule(ModuleType):
    def __init__(self, name: str, given: dict[str, object]) -> None:
        super().__init__(name)
        self.__spec__ = ModuleSpec(name, None, is_package=True)
        self.__path__ = []
        self.__all__: list[str] = []
        self.__given = given

    def __getattr__(self, name: str) -> Any:
        return vars(self).setdefault(name, _attribute(self.__name__, name, self.__given))
