"""Most users of a cluster build from a clone into their home, with no root. This test needs root.

The user's checkout and PyTorch have the same paths as this build's, in a mount namespace. So the
user's compiler cache can be this build's, and only the files that come out differently there are
compiled again.
"""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from harness import BUILD, ROOT, TINY, setting, summary, torch_folder

USER = 54321


@pytest.fixture
def home():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def emptied(paths):
    """Returns the commands that make each path an empty folder which the user can reach."""
    tops = set()
    for path in paths:
        closed = [each for each in path.parents if not each.stat().st_mode & 0o001]
        tops.add(closed[-1] if closed else path)
    mounts = [f"mount -t tmpfs none {top}" for top in tops if not tops & set(top.parents)]
    return [*mounts, *(f"mkdir -p {path}" for path in paths)]


def test_an_ordinary_user_builds_installs_and_trains(shell, home):
    # The origin is a repository of the files as they are now.
    shell.run(
        f"mkdir {home}/site {home}/origin && git -C {ROOT} ls-files -z --cached --others"
        f" --exclude-standard | tar -C {ROOT} --null -T - --ignore-failed-read -c"
        f" | tar -C {home}/origin -x && cd {home}/origin && git init -q && git add -A"
        " && git -c user.name=yoke -c user.email=yoke@localhost commit -qm all"
        f" && cp -r $(ccache --get-config cache_dir) {home}/ccache && chown -R {USER}:{USER} {home}"
    )
    torch = Path(torch_folder())
    site = torch.parent if torch.name == "torch" else torch
    (home / "steps").write_text(
        f"""set -e; cd
        git init -q {ROOT} && git -C {ROOT} pull -q file://{home}/origin
        export CCACHE_DIR=~/ccache YOKE_TORCH={torch} YOKE_BUILD={BUILD}
        {ROOT}/scripts/setup --prefix=~/.local -DYOKE_WERROR={setting("YOKE_WERROR")} >build.log
        cp -r {ROOT}/scripts {ROOT}/VERSION .
        git -C {ROOT} rm -rq . && rm -rf {BUILD}/*
        export YOKE_BUILD=~/.local
        flags="{TINY} --epochs 1"
        scripts/cluster -- srun --gres=gpu:2 trainer $flags --out by-srun
        scripts/cluster --no-plugin -- yrun -N2 --gres=gpu:2 trainer $flags --out by-yrun
        """
    )
    # Slurm wants a name for its user.
    for name, entry in (("passwd", f"{USER}:{USER}::{home}:/bin/bash"), ("group", f"{USER}:")):
        shutil.copy(f"/etc/{name}", name)
        Path(name).write_text(Path(name).read_text() + f"yoke-user:x:{entry}\n")
    own = [ROOT] if ROOT in BUILD.parents else [ROOT, BUILD]
    user = f"setpriv --reuid={USER} --regid={USER} --clear-groups"
    # ccache tells compilations apart by their locale too.
    locale = " ".join(
        f"{name}={value}" for name, value in os.environ.items() if name.startswith(("LANG", "LC_"))
    )
    commands = [
        "mount --bind passwd /etc/passwd",
        "mount --bind group /etc/group",
        f"mount --bind -o ro {site} {home}/site",
        # A login node often has no CUDA toolkit, whose headers could hide that PyTorch lacks one.
        *emptied([Path("/usr/local"), site, *own]),
        f"mount --bind {home}/site {site}",
        *(f"chown {USER}:{USER} {path}" for path in own),
        f"exec {user} env -i {locale} HOME={home} PATH=/usr/bin:/bin bash {home}/steps",
    ]
    Path("script").write_text("\n".join(commands))
    shell.start("unshare -m sh -e script").wait(seconds=1100)
    assert [summary(home / run)["world_size"] for run in ("by-srun", "by-yrun")] == [2, 4]
    assert (home / ".local/bin/trainer").stat().st_uid == USER
