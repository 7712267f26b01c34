"""Build the kernels: each module of pyx/ once per float type and instruction set, and pyx/runtime/ once.

The folders of pyx/ sort the sources by family. The build lays them side by side in one package, so a kernel cimports
any other as `.name`, and pyx/runtime/ as `..name`.

PYLAYERS_BUILD_ISA    `all` (the default), `native` (the best for this processor), or names separated by commas
PYLAYERS_BUILD_STAGE  the folder for generated sources, which a build with another Cython must not share
PYLAYERS_SANITIZE     1 for bounds checks, AddressSanitizer and UBSan
"""

import functools
import gc
import itertools
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy
from Cython import Tempita
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.modified import newer_group

PYX = Path("pyx")
RUNTIME = PYX / "runtime"
FAMILIES = sorted(folder for folder in PYX.iterdir() if folder.is_dir() and folder != RUNTIME)
SCALAR_FILES = sorted(PYX.glob("pointwise/scalar/*.pxi"))
PACKAGE = "pylayers._kernels"
C_TYPES = {"float32": "float", "float64": "double"}
ISA_FLAGS = {
    "baseline": [],
    "x86-64-v3": ["-march=x86-64-v3"],
    "x86-64-v4": ["-march=x86-64-v4", "-mprefer-vector-width=512"],
    # Not shipped: it runs the 64-byte vector code without AVX-512. At -O3 that would take minutes to compile.
    "x86-64-v3-wide": ["-march=x86-64-v3", "-DVECTOR_BYTES=64", "-O1"],
}
X86_SETS = ["baseline", "x86-64-v3", "x86-64-v4"]
SANITIZE = os.environ.get("PYLAYERS_SANITIZE") == "1"
STAGE = Path(os.environ.get("PYLAYERS_BUILD_STAGE") or ("build/cython-checked" if SANITIZE else "build/cython"))
JOBS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# Cython's syntax trees live until a module is done. At Python's default of 700 new objects between collections of
# garbage, a third of the translation goes into searching them in vain.
OBJECTS_BETWEEN_COLLECTIONS = 1_000_000

# Never -ffast-math: it drops NaN and, once linked, flushes denormals for the whole process.
COMPILE_FLAGS = ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-fno-wrapv", "-ffp-contract=fast"]
COMPILE_FLAGS += ["-fvisibility=hidden", "-Wno-psabi", "-DCYTHON_CLINE_IN_TRACEBACK=0"]
COMPILE_FLAGS += ["-DNPY_NO_DEPRECATED_API=NPY_1_7_API_VERSION"]
LINK_FLAGS = []
if sys.platform == "linux" and not SANITIZE:  # no symbols, unwinding tables or padding: 150 modules must fit 20 MB
    COMPILE_FLAGS += ["-fno-asynchronous-unwind-tables"]
    LINK_FLAGS = ["-s", "-Wl,-z,noseparate-code"]
if SANITIZE:
    LINK_FLAGS = ["-fsanitize=address,undefined"]
    COMPILE_FLAGS += [*LINK_FLAGS, "-O1", "-g1", "-w", "-fno-sanitize-recover=all", "-DPYLAYERS_SANITIZE"]
# After each vector loop GCC writes out the last, single elements one by one. In the pointwise loops that is a quarter
# of the code. Register tiles need the same unrolling, so it is limited for this module alone.
MODULE_FLAGS = {"loops": ["--param=max-peel-branches=1"]}

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": SANITIZE,
    "wraparound": False,
    "initializedcheck": False,
    "cdivision": True,
    "binding": False,
    "auto_pickle": False,
    "show_performance_hints": False,
}


def native_instruction_set() -> str:
    """The set that the import will pick on this processor."""
    source = '#include "cpu.h"\nint main() { return !HAS_V3 ? 0 : !HAS_V4 ? 1 : 2; }'
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))
    probe = write(STAGE / "native.c", source).with_suffix("")
    subprocess.run([*compiler, f"-I{RUNTIME}", f"{probe}.c", "-o", probe], check=True)
    return X86_SETS[subprocess.run([probe]).returncode]


@functools.cache
def instruction_sets() -> list[str]:
    chosen = os.environ.get("PYLAYERS_BUILD_ISA") or "all"
    if chosen == "native":
        return [native_instruction_set()]
    if chosen == "all":
        is_x86 = "x86_64" in sysconfig.get_platform() and platform.machine() == "x86_64"
        return X86_SETS if is_x86 else ["baseline"]
    if unknown := set(chosen.split(",")) - set(ISA_FLAGS):
        raise SystemExit(f"PYLAYERS_BUILD_ISA: expected all, native or some of {list(ISA_FLAGS)}, got {unknown}")
    return chosen.split(",")


def write(path: Path, text: str) -> Path:
    """Leave an unchanged file alone, so that it is not compiled again."""
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return path


def scalar_functions() -> list[tuple[str, str, int, int]]:
    """File, name, number of operands and number of settings of each public function in pyx/pointwise/scalar/."""
    return [
        (path.stem, name, arguments.count("real "), arguments.count("setting "))
        for path in SCALAR_FILES
        for name, arguments in re.findall(r"^cdef inline real ([a-z]\w*)\(([^)]*)\)", path.read_text(), re.MULTILINE)
    ]


def stage(folders: list[Path], package: str, **context: object) -> list[Extension]:
    """Lay out the contents of `folders` as `package` for Cython, with templates filled in."""
    target = STAGE / package.replace(".", "/")
    write(target / "__init__.py", "")
    modules, stale = [], set(target.glob("*.pxd"))
    sources = [(folder, path) for folder in folders for path in sorted(folder.rglob("*.p??*"))]
    for folder, source in sources:
        path, text = target / source.relative_to(folder), source.read_text()
        if path.suffix == ".tp":
            path, text = path.with_suffix(""), Tempita.sub(text, **context)
        stale.discard(write(path, text))
        if path.suffix == ".pyx":
            modules.append(Extension(f"{package}.{path.stem}", [str(path)]))
    for path in stale:  # Cython would still read it
        path.unlink()
    return modules


def drop_opening_barriers(source: Path) -> None:
    """Cython makes a prange's variables both firstprivate and lastprivate. For that, all threads must meet before any
    starts, which doubles the cost of a short loop. It promises lastprivate alone, so the other clause is removed.

    If Cython comes to write these loops in another way, the build fails rather than becoming slower unnoticed.
    """
    code = re.sub(r"firstprivate(\(\w+\)) (?=lastprivate\1)", "", source.read_text())
    loops = re.findall(r"#pragma omp (?:parallel )?for\b.*", code)
    if any("firstprivate" in loop for loop in loops) or ("#pragma omp parallel" in code and not loops):
        raise SystemExit(f"{source}: this Cython writes prange in a way that drop_opening_barriers does not know")
    write(source, code)


def compiled(name: str, source: str, flags: list[str]) -> Extension:
    # Object files are named after their source, so each build includes the C from a file of its own.
    own_source = write(STAGE / "units" / f"{name}.c", f'#include "{Path(source).relative_to(STAGE)}"\n')
    return Extension(
        name,
        [str(own_source)],
        include_dirs=[*map(str, [RUNTIME, *FAMILIES]), str(STAGE), numpy.get_include()],
        depends=[source, "setup.py", *map(str, PYX.glob("*/*.h"))],
        extra_compile_args=COMPILE_FLAGS + flags,
        extra_link_args=list(LINK_FLAGS),
    )


def extensions() -> list[Extension]:
    write(STAGE / "pylayers" / "__init__.py", "")
    shared = f"{PACKAGE}._cython"
    modules = [Extension(shared, [str(STAGE / f"{shared.replace('.', '/')}.c")])]
    modules += stage([RUNTIME], PACKAGE)
    for dtype, c_type in C_TYPES.items():
        context = {"c_type": c_type, "scalar_functions": scalar_functions(), "scalar_files": SCALAR_FILES}
        modules += stage(FAMILIES, f"{PACKAGE}.{dtype}", **context)
    options = {"compiler_directives": DIRECTIVES, "shared_utility_qualified_name": shared}
    builds = []
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    for module in cythonize(modules, nthreads=JOBS, include_path=[str(STAGE)], **options):
        drop_opening_barriers(Path(module.sources[0]))
        dtype, _, name = module.name.removeprefix(f"{PACKAGE}.").rpartition(".")
        if not dtype:
            builds.append(compiled(module.name, module.sources[0], []))
            continue
        for isa in instruction_sets():
            flags = [*ISA_FLAGS[isa], *MODULE_FLAGS.get(name, []), f"-DREAL={C_TYPES[dtype]}"]
            builds.append(compiled(f"{PACKAGE}.{isa.replace('-', '_')}.{dtype}.{name}", module.sources[0], flags))
    return builds


def openmp_flags() -> Iterator[tuple[list[str], list[str]]]:
    """The ways to ask for OpenMP, as flags for compiling and for linking, in the order that they are tried.

    Apple's clang refuses -fopenmp, since macOS has no OpenMP library. But it translates the pragmas if the flag is
    passed on to its preprocessor, and the library can come from conda or Homebrew.
    """
    yield ["-fopenmp"], ["-fopenmp"]
    homebrew = [os.environ.get("HOMEBREW_PREFIX"), "/opt/homebrew", "/usr/local"]
    for prefix in [sys.prefix, os.environ.get("CONDA_PREFIX"), *(f"{home}/opt/libomp" for home in homebrew if home)]:
        if prefix and Path(prefix, "include", "omp.h").exists():
            compiling = ["-Xpreprocessor", "-fopenmp", f"-I{prefix}/include"]
            yield compiling, [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lomp"]


class BuildKernels(build_ext):
    """Compile in parallel, with OpenMP where the compiler has it, and show progress."""

    def builds_with(self, compile_flags: list[str], link_flags: list[str]) -> bool:
        """Whether these flags give OpenMP. The compiler's complaints about those that do not are kept quiet."""
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder, "probe.c"), "#include <omp.h>\nint main() { return _OPENMP + omp_get_max_threads(); }")
            compiling = [*self.compiler.compiler_so, *compile_flags, "-c", "probe.c"]
            linking = [*self.compiler.linker_exe, *shlex.split(os.environ.get("LDFLAGS", "")), "probe.o", *link_flags]
            results = (subprocess.run(command, cwd=folder, capture_output=True) for command in (compiling, linking))
            return all(result.returncode == 0 for result in results)

    def build_extensions(self) -> None:
        if flags := next((flags for flags in openmp_flags() if self.builds_with(*flags)), None):
            for extension in self.extensions:
                extension.extra_compile_args += flags[0]
                extension.extra_link_args += flags[1]
        else:
            advice = " Install libomp with Homebrew, or llvm-openmp with conda." if sys.platform == "darwin" else ""
            print(f"WARNING: no OpenMP was found, so pylayers will run on ONE thread.{advice}", file=sys.stderr)
        # The longest sources go first, so that no core is left alone with one at the end.
        self.extensions.sort(key=lambda extension: os.path.getsize(extension.depends[0]), reverse=True)
        self.outdated = [extension.name for extension in self.extensions if self.is_outdated(extension)]
        self.numbers = itertools.count(1)
        self.parallel = JOBS
        super().build_extensions()

    def is_outdated(self, extension: Extension) -> bool:
        inputs = extension.sources + extension.depends
        return self.force or newer_group(inputs, self.get_ext_fullpath(extension.name), missing="newer")

    def build_extension(self, extension: Extension) -> None:
        if extension.name in self.outdated:
            print(f"[{next(self.numbers)}/{len(self.outdated)}] Compiling {extension.name}\n", end="", flush=True)
        super().build_extension(extension)

    def copy_extensions_to_source(self) -> None:
        for extension in self.extensions:
            Path(*extension.name.split(".")[:-1]).mkdir(parents=True, exist_ok=True)
        super().copy_extensions_to_source()

    def run(self) -> None:
        super().run()
        self.remove_leftovers(Path() if self.inplace or self.editable_mode else Path(self.build_lib))

    def remove_leftovers(self, root: Path) -> None:
        """Remove the modules that only an earlier build made, or the import would pick them and a wheel ship them.

        A build in place copies from build/, which keeps every instruction set: asking for one again compiles nothing.
        """
        current = {extension.name for extension in self.extensions}
        package = root.joinpath(*PACKAGE.split("."))
        for path in list(package.rglob("*.so")):
            name = ".".join([*path.parent.relative_to(root).parts, path.name.partition(".")[0]])
            if name not in current:
                path.unlink()
        for path in list(root.glob("pylayers/**/*.py")):
            if not path.relative_to(root).exists():
                path.unlink()
        for isa in set(ISA_FLAGS) - set(instruction_sets()):
            shutil.rmtree(package / isa.replace("-", "_"), ignore_errors=True)


if __name__ == "__main__":
    setup(ext_modules=extensions(), cmdclass={"build_ext": BuildKernels})
