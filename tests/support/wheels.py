"""Making small wheels."""

import zipfile


def make_wheel(folder, files, name="app", tag="py3-none-any", scripts=None, metadata="", version="1.0"):
    path = folder / f"{name}-{version}-{tag}.whl"
    scripts = {name: f"{name}:main"} if scripts is None else scripts
    info = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}",
        "WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: {str(tag.endswith('any')).lower()}\nTag: {tag}\n",
        "entry_points.txt": "[console_scripts]\n" + "".join(f"{key} = {value}\n" for key, value in scripts.items()),
    }
    members = files | {f"{name}-{version}.dist-info/{key}": text for key, text in info.items()}
    record = f"{name}-{version}.dist-info/RECORD"
    members[record] = "".join(f"{member},,\n" for member in [*members, record])
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    return path
