"""What most users of a cluster do: with no root, from a clone, into their home. This test needs root."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from harness import ROOT, TINY, summary, torch_folder

USER = 54321
QUICKLY = "-DCMAKE_BUILD_TYPE=None"  # no optimizer


@pytest.fixture
def home():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def test_an_ordinary_user_builds_installs_and_trains(shell, home):
    # The site's PyTorch, and a repository of the files as they are now, where that user can read them.
    torch = torch_folder()
    wheel = Path(torch).name == "torch"
    shell.run(
        f"mkdir {home}/site {home}/origin && git -C {ROOT} ls-files -z --cached --others --exclude-standard"
        f" | tar -C {ROOT} --null -T - --ignore-failed-read -c | tar -C {home}/origin -x && cd {home}/origin"
        " && git init -q && git add -A && git -c user.name=yoke -c user.email=yoke@localhost commit -qm all"
        f" && chown -R {USER}:{USER} {home}"
    )
    (home / "steps").write_text(
        f"""set -e; cd
        git clone -q file://{home}/origin yoke
        YOKE_TORCH={home}/site{"/torch" if wheel else ""} yoke/scripts/setup --prefix=~/.local {QUICKLY} >build.log
        cp -r yoke/scripts yoke/VERSION . && rm -rf yoke
        export YOKE_BUILD=~/.local
        scripts/cluster -- srun --gres=gpu:2 trainer {TINY} --epochs 1 --out by-srun
        scripts/cluster --no-plugin -- yrun -N2 --gres=gpu:2 trainer {TINY} --epochs 1 --out by-yrun
        """
    )
    user = (
        f"setpriv --reuid={USER} --regid={USER} --clear-groups env -i HOME={home} PATH=/usr/bin:/bin bash {home}/steps"
    )
    # Slurm wants a name for its user.
    shutil.copy("/etc/passwd", "passwd")
    shutil.copy("/etc/group", "group")
    Path("passwd").write_text(Path("passwd").read_text() + f"yoke-user:x:{USER}:{USER}::{home}:/bin/bash\n")
    Path("group").write_text(Path("group").read_text() + f"yoke-user:x:{USER}:\n")
    mounts = f"mount --bind -o ro {Path(torch).parent if wheel else torch} {home}/site"
    mounts += " && mount --bind passwd /etc/passwd && mount --bind group /etc/group"
    # A login node often has no CUDA toolkit, whose headers could hide that PyTorch lacks one.
    mounts += " && mount -t tmpfs none /usr/local"
    shell.start(f"unshare -m sh -c '{mounts} && exec {user}'").wait(seconds=1100)
    assert [summary(home / run)["world_size"] for run in ("by-srun", "by-yrun")] == [2, 4]
    assert (home / ".local/bin/trainer").stat().st_uid == USER
