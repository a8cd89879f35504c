"""Local indexes and source projects, whose modules each have a WORD that says where they are from."""

from support.wheels import make_wheel

# A build backend that needs nothing from an index.
_BACKEND = """
import os, tomllib, zipfile

def build(folder, files):
    project = tomllib.load(open("pyproject.toml", "rb"))["project"]
    needs = project.get("dependencies") or (open("needs").read().split() if os.path.exists("needs") else [])
    name = project["name"] + "-1"
    metadata = f"Metadata-Version: 2.1\\nName: {project['name']}\\nVersion: 1\\nProvides-Extra: more\\n"
    files[f"{name}.dist-info/METADATA"] = metadata + "".join(f"Requires-Dist: {each}\\n" for each in needs)
    files[f"{name}.dist-info/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files[f"{name}.dist-info/RECORD"] = "".join(f"{path},,\\n" for path in [*files, f"{name}.dist-info/RECORD"])
    with zipfile.ZipFile(f"{folder}/{name}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
    return f"{name}-py3-none-any.whl"

def build_wheel(folder, *_, **__):
    return build(folder, {name: open(f"src/{name}").read() for name in os.listdir("src") if name.endswith(".py")})

def build_editable(folder, *_, **__):
    return build(folder, {os.path.basename(os.getcwd()) + ".pth": os.path.abspath("src")})
"""


def publish(index, name, version, requires=""):
    """Add a wheel to a simple index in a folder. Its WORD is the folder's name and the version."""
    folder = index / name
    folder.mkdir(parents=True, exist_ok=True)
    metadata = "".join(f"Requires-Dist: {each}\n" for each in requires.split())
    files = {f"{name}.py": f"WORD = '{index.name}{version}'\n"}
    wheel = make_wheel(folder, files, name, scripts={}, metadata=metadata, version=version)
    links = (f'<a href="{each.name}">{each.name}</a>\n' for each in folder.glob("*.whl"))
    (folder / "index.html").write_text("".join(links))
    return wheel


def make_project(folder, name, word, more=""):
    """`more` continues the table [project]."""
    (folder / "src").mkdir(parents=True, exist_ok=True)
    (folder / f"src/{name}.py").write_text(f"WORD = {word!r}\n")
    (folder / "backend.py").write_text(_BACKEND)
    system = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
    (folder / "pyproject.toml").write_text(f"{system}[project]\nname = '{name}'\nversion = '1'\n{more}")
