"""Calls users' functions for kerncase, and tells what each has depended on.

Standard input is a socket for lines of JSON. Standard output is a file in memory through which arrays pass, in both
directions. Whatever a function prints goes to standard error.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import importlib.machinery
import importlib.util
import inspect
import json
import os
import random
import re
import shutil
import signal
import socket
import stat
import sys
import sysconfig
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CodeType, FrameType, ModuleType
from typing import Any

PR_SET_PDEATHSIG = 1
# CLOCK_REALTIME_COARSE, from which files get their times.
FILE_CLOCK = 5
STANDARD_LIBRARY = (sysconfig.get_path("stdlib") + os.sep, sysconfig.get_path("platstdlib") + os.sep)
NOT_FILES = ("/proc/", "/sys/", "/dev/")
GENERATORS = ("torch", "cupy")
# The modules through which users' code asks for a variable, or whether a file exists.
GO_BETWEENS = ("os", "collections.abc", "genericpath", "posixpath", "pathlib", "pathlib._local", "pathlib._abc")
unwatched_stat = os.stat

Json = dict[str, Any]


class WrongResult(Exception):
    """Reported without a traceback."""


def is_installed(path: str) -> bool:
    """Whether a file belongs to Python or to a package, and so is not one that the user edits."""
    return path.startswith(STANDARD_LIBRARY) or "/site-packages/" in path or "/dist-packages/" in path


def is_users_code(frame: FrameType) -> bool:
    name = frame.f_code.co_filename
    return not name.startswith("<") and not is_installed(name)


def callers() -> Iterator[FrameType]:
    """The frames outside this script, the innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals is not globals():
            yield frame
        frame = frame.f_back


def is_asked_by_user() -> bool:
    asker = next((it for it in callers() if it.f_globals.get("__name__") not in GO_BETWEENS), None)
    return asker is not None and is_users_code(asker)


def stamp(path: str) -> list[int] | None:
    try:
        status = unwatched_stat(path)
    except (OSError, ValueError):
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


class Reads:
    """What some code has read. A module may keep what it reads, so this counts for every later call too."""

    def __init__(self) -> None:
        self.seen: set[tuple[str, str, bool]] = set()
        self.untold: list[Json] = []

    def add(self, kind: str, name: str) -> None:
        found = stamp(name) if kind == "file" else None
        if (kind, name, found is None) not in self.seen:
            self.seen.add((kind, name, found is None))
            shown = os.fsencode(name).decode(errors="replace")
            self.untold.append({"kind": kind, "name": shown, "stamp": found, "is_installed": is_installed(name)})

    def tell(self, started: int) -> list[Json]:
        """Leaves out a file that has come or gone since it was read: it is a library's own cache, or a temporary."""
        told = []
        for read in self.untold:
            now = stamp(read["name"]) if read["kind"] == "file" else None
            if (read["stamp"] is None) == (now is None):
                is_scratch = now is not None and now[2] >= started and not read["name"].endswith(".py")
                told.append({**read, "is_scratch": is_scratch})
        self.untold = []
        return told


class Folder:
    """The modules of one folder of references. Two folders may each have a `helper.py` of their own."""

    def __init__(self, path: str, root: str) -> None:
        top = path
        while os.path.isfile(os.path.join(top, "__init__.py")) and os.path.dirname(top) != top:
            top = os.path.dirname(top)
        self.path = path
        self.package = os.path.relpath(path, top).replace(os.sep, ".") if top != path else ""
        self.search = [path, top, os.path.join(root, "kernels"), root]
        self.modules: dict[str, ModuleType] = {}
        self.references: dict[str, tuple[ModuleType, Reads]] = {}
        self.reads = Reads()

    def holds(self, path: str) -> bool:
        return not is_installed(path) and any(path.startswith(os.path.join(top, "")) for top in self.search)

    def owns(self, module: object) -> bool:
        try:
            names = vars(module)
            paths = [names["__file__"]] if names.get("__file__") else list(names.get("__path__", []))
        except (TypeError, KeyError):
            return False
        # Compiled modules cannot be loaded twice.
        return any(isinstance(path, str) and self.holds(path) and not path.endswith(".so") for path in paths)

    def enter(self) -> None:
        sys.modules.update(self.modules)
        sys.path[:0] = self.search
        importlib.invalidate_caches()

    def leave(self) -> None:
        self.modules = {name: module for name, module in list(sys.modules.items()) if self.owns(module)}
        for name in self.modules:
            del sys.modules[name]

    def reference(self, path: str) -> tuple[ModuleType, Reads]:
        """Loads a file under a name that nothing imports, so that only its own functions depend on it."""
        if path not in self.references:
            own = Reads()
            own.add("file", path)
            name = ".".join(filter(None, [self.package, f"kerncase_reference_{len(self.references)}"]))
            loader = importlib.machinery.SourceFileLoader(name, path)
            spec = importlib.util.spec_from_file_location(name, path, loader=loader)
            assert spec
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            WATCHER.loading = path
            loader.exec_module(module)
            sys.modules[name] = sys.modules.pop(name)
            self.references[path] = (module, own)
        return self.references[path]


class Watcher:
    """Sees the files, folders and environment variables that functions read."""

    def __init__(self) -> None:
        self.is_on = False
        self.folder: Folder | None = None
        self.shared = Reads()
        self.loading = ""
        self.modules_seen: set[str] = set()
        self.users_modules: set[str] = set()

    def find_spec(self, name: str, folders: Iterable[str] | None, _: object = None) -> None:
        """As the last finder, it hears of each module that is missing, and that may be there in a later run."""
        asker = next((it for it in callers() if "importlib" not in it.f_code.co_filename), None)
        if self.is_on and asker and is_users_code(asker):
            for folder in folders or sys.path:
                for ending in (".py", "/__init__.py"):
                    self.note("file", os.path.join(folder, name.rpartition(".")[2] + ending))

    def install(self) -> None:
        finders: list[Any] = sys.meta_path
        finders.append(self)
        sys.addaudithook(self.audit)
        get_code, get_variable = importlib.machinery.SourceFileLoader.get_code, type(os.environ).__getitem__

        def fresh_code(loader: importlib.machinery.SourceFileLoader, name: str) -> CodeType | None:
            # Python trusts a .pyc after an edit that keeps the file's size and its second.
            if is_installed(loader.path):
                return get_code(loader, name)
            self.users_modules.add(name)
            # A new module in an earlier folder would hide this one.
            for top in self.folder.search if self.is_on and self.folder and "kerncase_reference_" not in name else []:
                rival = os.path.join(top, *name.split(".")) + ".py"
                if stamp(rival) is None:
                    self.note("file", rival)
            return loader.source_to_code(loader.get_data(loader.path), loader.path)

        def watched_variable(environment: Any, name: str) -> str:
            if self.is_on and isinstance(name, str) and is_asked_by_user():
                self.reads_for("").add("variable", name)
            return get_variable(environment, name)

        def watched_stat(path: Any, **options: Any) -> os.stat_result:
            if self.is_on and is_asked_by_user():
                self.note_unless_folder(path)
            return unwatched_stat(path, **options)

        os_module: Any = os
        os_module.stat = watched_stat
        loader_type: Any = importlib.machinery.SourceFileLoader
        environment_type: Any = type(os.environ)
        loader_type.get_code, environment_type.__getitem__ = fresh_code, watched_variable

    def reads_for(self, path: str) -> Reads:
        """What a module outside the folder reads as it is imported concerns every folder."""
        folder = self.folder
        if not folder or is_installed(path) or (path.endswith((".py", ".so")) and not folder.holds(path)):
            return self.shared
        importing = (it.f_code.co_filename for it in callers() if it.f_code.co_name == "<module>")
        return folder.reads if all(folder.holds(name) for name in importing) else self.shared

    def note(self, kind: str, name: object) -> None:
        if not isinstance(name, (str, bytes, os.PathLike)):
            return
        # After a link, `..` does not lead back.
        given = os.fsdecode(name)
        path = os.path.realpath(given) if ".." in given.split(os.sep) else os.path.abspath(given)
        is_stored = not path.startswith(NOT_FILES) or path.startswith("/dev/shm/")
        if path == self.loading:
            self.loading = ""
        elif is_stored and "/__pycache__/" not in path:
            self.reads_for(path).add(kind, path)

    def note_unless_folder(self, name: Any) -> None:
        with contextlib.suppress(OSError, ValueError):
            if stat.S_ISDIR(unwatched_stat(name).st_mode):
                return
        self.note("file", name)

    def note_command(self, words: Any, folder: Any) -> None:
        """Any word, or part of a shell's line, may name a file or a program."""
        for word in map(os.fsdecode, words if isinstance(words, (list, tuple)) else [words]):
            for part in {word, *re.split(r"""[\s"'=<>|;&()]+""", word)} - {""}:
                for path in (os.path.join(os.fsdecode(folder or ""), part), shutil.which(part)):
                    if path and stamp(path):
                        self.note_unless_folder(path)

    def audit(self, event: str, args: tuple[Any, ...]) -> None:
        if not self.is_on:
            return
        if event == "open" and not args[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            self.note("file", args[0])
        elif event in ("os.listdir", "os.scandir"):
            # Importing lists folders, and a new kernel beside a reference must not start Python.
            codes = [it.f_code for it in callers()]
            innermost = next((it for it in codes if it.co_name == "<module>" or not is_installed(it.co_filename)), None)
            is_import = bool(codes) and "importlib" in codes[0].co_filename
            if innermost and not is_import and not is_installed(innermost.co_filename):
                self.note("folder", args[0] or ".")
        elif event == "ctypes.dlopen" and "/" in str(args[0]):
            self.note("file", args[0])
        elif event == "subprocess.Popen":
            self.note_command(args[1], args[2])
        elif event == "os.system":
            self.note_command(args[0], None)

    def note_modules(self) -> None:
        """Installed and compiled modules are loaded without their own file being opened."""
        for name in sys.modules.keys() - self.modules_seen:
            self.modules_seen.add(name)
            path = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if isinstance(path, str) and (is_installed(path) or not path.endswith(".py")):
                self.shared.add("file", os.path.abspath(path))


WATCHER = Watcher()


def kept_values(module: ModuleType) -> Iterator[tuple[str, Any]]:
    """What a module holds at its top, in its classes, and as the default arguments of its functions."""
    for name, value in vars(module).items():
        held = [value]
        if inspect.isfunction(value):
            held = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        elif inspect.isclass(value) and value.__module__ == module.__name__:
            held = list(vars(value).values())
        yield from ((f"{name} {nth}", it) for nth, it in enumerate(held))


def users_generators() -> list[tuple[str, Any]]:
    """Those that users' modules keep, with names. Each would carry its state from one case to the next."""
    numpy, torch = sys.modules["numpy"], sys.modules.get("torch")
    kinds = (random.Random, numpy.random.Generator, numpy.random.RandomState, *([torch.Generator] if torch else []))
    found: dict[int, tuple[str, Any]] = {}
    # Modules are in the order in which they finished loading, so a generator is named by the one that made it.
    for module in (module for name, module in sys.modules.items() if name in WATCHER.users_modules):
        for name, value in kept_values(module):
            if isinstance(value, kinds):
                found.setdefault(id(value), (f"{os.path.basename(module.__file__ or '')} {name}", value))
    return list(found.values())


def count_generators() -> int:
    return sum(name in sys.modules for name in GENERATORS) + len(users_generators())


def seed_generators(seed: int) -> None:
    for name, generator in users_generators():
        own_seed = random.Random(f"{seed} {name}").getrandbits(32)
        if hasattr(generator, "bit_generator"):
            generator.bit_generator.state = type(generator.bit_generator)(own_seed).state
        else:
            getattr(generator, "manual_seed", generator.seed)(own_seed)
    random.seed(seed)
    numpy = sys.modules["numpy"]
    numpy.random.seed(seed % 2**32)
    # `default_rng()` with no seed takes its entropy from here.
    numpy.random.bit_generator.randbits = random.getrandbits
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)
    if "cupy" in sys.modules:
        sys.modules["cupy"].random.seed(seed % 2**32)


def as_array(value: Any) -> Any:
    """A numpy array of a type that kerncase has. Floats that numpy lacks widen to float32, which loses nothing."""
    numpy, torch = sys.modules["numpy"], sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        value = value.detach().cpu().resolve_conj().resolve_neg()
        is_narrow = value.is_floating_point() and value.dtype not in (torch.float16, torch.float32, torch.float64)
        value = (value.float() if is_narrow else value).numpy()
    elif hasattr(value, "__cuda_array_interface__") and hasattr(value, "get"):
        value = value.get()
    array = numpy.asarray(value)
    if array.dtype.kind == "c":
        array = numpy.stack([array.real, array.imag], axis=-1)
    if array.dtype.kind == "b":
        array = array.astype("u1")
    elif array.dtype.name.startswith(("bfloat", "float8", "float6_", "float4_")):
        array = array.astype("f4")
    elif array.dtype.kind == "f" and array.dtype.itemsize > 8:
        array = array.astype("f8")
    if array.dtype.kind not in "iuf":
        what = f"an array of {array.dtype}" if isinstance(value, numpy.ndarray) else type(value).__name__
        raise WrongResult(f"it returned {'None' if value is None else what}, and not numbers")
    return numpy.asarray(array, dtype=array.dtype.newbyteorder("<"), order="C")


def named_arrays(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each array in a result. Those in a dict or a structured array have names, such as `bodies.mass`."""
    keys = value.keys() if isinstance(value, Mapping) else getattr(getattr(value, "dtype", None), "names", None)
    if keys is None:
        yield name, as_array(value)
    for key in keys or []:
        yield from named_arrays(value[key], f"{name}.{key}" if name else str(key))


class Server:
    def __init__(self, exchange: int) -> None:
        self.exchange = exchange
        self.folders: dict[tuple[str, str], Folder] = {}
        self.search = list(sys.path)

    def transfer(self, move: Callable[[int, list[Any], int], int], array: Any, offset: int) -> None:
        rest = memoryview(array.reshape(-1).view("u1"))
        while len(rest):
            moved = move(self.exchange, [rest], offset)
            if not moved:
                raise EOFError("an array was cut short")
            rest, offset = rest[moved:], offset + moved

    def argument(self, given: Json) -> Any:
        ((kind, value),) = given.items()
        if kind == "fields":
            return {name: self.argument(field) for name, field in value.items()}
        if kind == "array":
            # It is a copy, so the function may change it.
            dtype = f"<{value['scalar'][0]}{int(value['scalar'][1:]) // 8}"
            array = sys.modules["numpy"].empty(value["shape"], dtype)
            self.transfer(os.preadv, array, value["offset"])
            return array
        return int(value) if kind == "int" else float(value) if kind == "float" else value

    def call(self, function: Callable[..., Any], request: Json) -> list[Json]:
        by_position = [it for it in inspect.signature(function).parameters.values() if it.kind == it.POSITIONAL_ONLY]
        while True:
            generators = count_generators()
            named = {name: self.argument(given) for name, given in request["arguments"].items()}
            seed_generators(request["seed"])
            result = function(*[named.pop(it.name, it.default) for it in by_position], **named)
            # A generator that the function itself imported had no seed yet.
            if generators == count_generators():
                break
        arrays, offset = [], 0
        for name, array in named_arrays(result):
            self.transfer(os.pwritev, array, offset)
            scalar = f"{array.dtype.kind}{8 * array.dtype.itemsize}"
            arrays.append({"name": name, "scalar": scalar, "shape": array.shape, "offset": offset})
            offset += array.nbytes
        del result, named
        if "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized():
            # The kernel under test needs that memory next.
            sys.modules["torch"].cuda.empty_cache()
        return arrays

    def switch_to(self, request: Json) -> Folder:
        key = (os.path.dirname(request["file"]), request["root"])
        if request["forget"] or WATCHER.folder is not self.folders.get(key) or not WATCHER.folder:
            if WATCHER.folder:
                WATCHER.folder.leave()
            if request["forget"] or key not in self.folders:
                self.folders[key] = Folder(*key)
            sys.path[:] = self.search
            WATCHER.folder = self.folders[key]
            WATCHER.folder.enter()
        os.chdir(WATCHER.folder.path)
        return WATCHER.folder

    def answer(self, request: Json) -> Json:
        folder, own = self.switch_to(request), Reads()
        started = time.clock_gettime_ns(FILE_CLOCK)
        reply: Json = {"parameters": [], "takes_rest": False, "arrays": [], "error": None}
        try:
            WATCHER.is_on = True
            if request["file"] not in folder.references:
                seed_generators(0)
            module, own = folder.reference(request["file"])
            function = find_function(module, request["function"])
            if request["arguments"] is None:
                reply.update(describe(function))
            else:
                reply["arrays"] = self.call(function, request)
        except WrongResult as error:
            reply["error"] = str(error)
        except BaseException as error:  # noqa: BLE001 - whatever a function raises is its case's error
            WATCHER.is_on = False
            reply["error"] = "it raised an exception\n" + users_traceback(error)
        WATCHER.is_on = False
        WATCHER.note_modules()
        reads = {"shared": WATCHER.shared, "folder": folder.reads, "own": own}
        return {**reply, **{name: it.tell(started) for name, it in reads.items()}}


def find_function(module: ModuleType, name: str) -> Any:
    found: object = module
    for part in name.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        own = [name for name, it in vars(module).items() if getattr(it, "__module__", None) == module.__name__]
        raise WrongResult(f"the file has no function `{name}`; it has: {', '.join(own) or 'none'}")
    return found


def describe(function: Callable[..., Any]) -> Json:
    parameters = inspect.signature(function).parameters.values()
    named = [it for it in parameters if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)]
    return {
        "parameters": [{"name": it.name, "has_default": it.default is not it.empty} for it in named],
        "takes_rest": any(it.kind == it.VAR_KEYWORD for it in parameters),
    }


def users_traceback(error: BaseException) -> str:
    first = error.__traceback__
    while first and first.tb_frame.f_globals is globals():
        first = first.tb_next
    text = "".join(traceback.format_exception(type(error), error, first)).rstrip()
    return text.encode(errors="replace").decode()


def main() -> None:
    # A function that hangs must not outlive the worker.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    channel, exchange = socket.socket(fileno=os.dup(0)).makefile("rw", encoding="utf-8"), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if sys.path[:1] == [""]:
        del sys.path[0]
    if not importlib.util.find_spec("numpy"):
        sys.exit(f"it has no numpy; install that with `{sys.executable} -m pip install numpy`")
    importlib.import_module("numpy.random")
    server = Server(exchange)
    WATCHER.install()
    print("null", file=channel, flush=True)
    while line := channel.readline():
        print(json.dumps(server.answer(json.loads(line))), file=channel, flush=True)


if __name__ == "__main__":
    main()
