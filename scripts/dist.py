"""Usage: dist.py BINARY FOLDER

Packs a `host` as an archive and as an OCI image. The image has no base: it takes the libraries that
the binary needs, the authorities' certificates and the time zones from this machine, which must
have Debian's packages.
"""

import gzip
import hashlib
import io
import json
import platform
import re
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

ROOT = Path(__file__).resolve().parent.parent
USER = 65532
DATA = "var/lib/millrace"
CERTIFICATES = Path("/etc/ssl/certs/ca-certificates.crt")
ZONES = Path("/usr/share/zoneinfo")
COMPLETIONS = {"bash": "host.bash", "zsh": "_host", "fish": "host.fish"}
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
LICENCE_NAME = re.compile(r"(licen[cs]es?|copying|notice|unlicense)\b", re.IGNORECASE)
OCI = "application/vnd.oci.image"


@dataclass(frozen=True)
class Entry:
    """A file, or without content a folder."""

    content: bytes | None = None
    mode: int = 0o644
    owner: int = 0


Tree = dict[str, Entry]


def output_of(*command: str | Path) -> bytes:
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout


def tar(tree: Tree) -> bytes:
    """It has no times, so that the same files give the same bytes."""
    parents = {str(it) for name in tree for it in PurePosixPath(name).parents} - {"."}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, entry in sorted((dict.fromkeys(parents, Entry(mode=0o755)) | tree).items()):
            info = tarfile.TarInfo(name)
            info.type = tarfile.DIRTYPE if entry.content is None else tarfile.REGTYPE
            info.mode, info.uid, info.gid = entry.mode, entry.owner, entry.owner
            info.size = len(entry.content or b"")
            archive.addfile(info, io.BytesIO(entry.content or b""))
    return packed.getvalue()


def compress(data: bytes) -> bytes:
    return gzip.compress(data, compresslevel=3, mtime=0)


def third_party_licences() -> bytes:
    """Those of each crate in the binary, and of the C libraries that some of them carry."""
    listed = output_of("cargo", "tree", "--locked", "--edges=normal", "--prefix=none").decode()
    used = {tuple(line.split()[:2]) for line in listed.splitlines()}
    users: dict[bytes, list[str]] = {}
    metadata = json.loads(output_of("cargo", "metadata", "--locked", "--format-version=1"))
    for package in metadata["packages"]:
        if package["source"] and (package["name"], f"v{package['version']}") in used:
            folder = Path(package["manifest_path"]).parent
            files = sorted([*folder.glob("*"), *folder.glob("*/*")])
            texts = [
                it.read_bytes() for it in files if it.is_file() and LICENCE_NAME.match(it.name)
            ]
            for text in dict.fromkeys(texts or [f"Licence: {package['license']}\n".encode()]):
                users.setdefault(text, []).append(f"{package['name']} {package['version']}")
    return b"\n".join(f"===== {', '.join(it)}\n\n".encode() + text for text, it in users.items())


def system_files(binary: Path) -> Tree:
    libraries = [Path(it) for it in re.findall(r"/\S+", output_of("ldd", binary).decode())]
    tree = {str(it)[1:]: Entry(it.read_bytes(), 0o755) for it in libraries}
    zones = [it for it in ZONES.rglob("*") if not it.is_relative_to(ZONES / "right")]
    for path in [CERTIFICATES, *filter(Path.is_file, zones)]:
        if path.name != "localtime":
            tree[str(path)[1:]] = Entry(path.read_bytes())
    owners = output_of("dpkg-query", "--search", *(f"*/{it.name}" for it in libraries)).decode()
    packages = set(re.findall(r"^([a-z0-9][^:\s]+):", owners, re.MULTILINE))
    for package in packages | {"ca-certificates", "tzdata"}:
        notice = Path("/usr/share/doc", package, "copyright")
        tree[str(notice)[1:]] = Entry(notice.read_bytes())
    for text in Path("/usr/share/common-licenses").iterdir():
        tree[str(text)[1:]] = Entry(text.read_bytes())
    return tree


def image(binary: Path, version: str, licences: Tree) -> Tree:
    """An OCI layout, with the `manifest.json` that Docker before 25 loads it by."""
    layout = {"oci-layout": Entry(b'{"imageLayoutVersion":"1.0.0"}')}

    def digest(data: bytes) -> str:
        return f"sha256:{hashlib.sha256(data).hexdigest()}"

    def path_of(data: bytes) -> str:
        return f"blobs/{digest(data).replace(':', '/')}"

    def add(kind: str, data: bytes) -> dict[str, object]:
        layout[path_of(data)] = Entry(data)
        return {"mediaType": f"{OCI}.{kind}", "digest": digest(data), "size": len(data)}

    files = tar(
        system_files(binary)
        | {f"usr/share/doc/millrace/{name}": entry for name, entry in licences.items()}
        | dict.fromkeys(["dev", "proc", "etc/millrace"], Entry(mode=0o755))
        | {
            "usr/local/bin/host": Entry(binary.read_bytes(), 0o755),
            "etc/passwd": Entry(f"millrace:x:{USER}:{USER}::/{DATA}:\n".encode()),
            "etc/group": Entry(f"millrace:x:{USER}:\n".encode()),
            "tmp": Entry(mode=0o1777),
            DATA: Entry(mode=0o700, owner=USER),
        }
    )
    target = {"architecture": ARCHITECTURES[platform.machine()], "os": "linux"}
    settings = {
        "User": f"{USER}:{USER}",
        "Env": ["PATH=/usr/local/bin", f"XDG_CACHE_HOME=/{DATA}/cache"],
        "Entrypoint": ["/usr/local/bin/host"],
        "Cmd": ["run", "/etc/millrace/host.toml", "--data", f"/{DATA}"],
        "WorkingDir": f"/{DATA}",
        "Volumes": {f"/{DATA}": {}},
    }
    rootfs = {"type": "layers", "diff_ids": [digest(files)]}
    config, layer = json.dumps({**target, "config": settings, "rootfs": rootfs}), compress(files)
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{OCI}.manifest.v1+json",
        "config": add("config.v1+json", config.encode()),
        "layers": [add("layer.v1.tar+gzip", layer)],
    }
    listed = add("manifest.v1+json", json.dumps(manifest).encode())
    listed |= {"platform": target, "annotations": {"org.opencontainers.image.ref.name": version}}
    tags = [f"millrace:{version}"]
    docker = [{"Config": path_of(config.encode()), "RepoTags": tags, "Layers": [path_of(layer)]}]
    return layout | {
        "index.json": Entry(json.dumps({"schemaVersion": 2, "manifests": [listed]}).encode()),
        "manifest.json": Entry(json.dumps(docker).encode()),
    }


def main(binary: Path, folder: Path) -> None:
    version = output_of(binary, "--version").decode().split()[-1]
    name = f"millrace-{version}-linux-{platform.machine()}"
    licences = {it.name: Entry(it.read_bytes()) for it in ROOT.glob("LICENSE-*")}
    licences["THIRD-PARTY.txt"] = Entry(third_party_licences())
    archive = {
        "host": Entry(binary.read_bytes(), 0o755),
        "millrace.service": Entry((ROOT / "docs/examples/millrace.service").read_bytes()),
        **{f"licences/{file}": entry for file, entry in licences.items()},
        **{
            f"completions/{file}": Entry(output_of(binary, "completions", shell))
            for shell, file in COMPLETIONS.items()
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    for file, content in {
        f"{name}.tar.gz": compress(tar({f"{name}/{it}": entry for it, entry in archive.items()})),
        f"{name}.oci.tar": tar(image(binary, version, licences)),
    }.items():
        (folder / file).write_bytes(content)
        print(folder / file)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
