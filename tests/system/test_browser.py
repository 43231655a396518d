"""These tests open the page of yoke report in headless Chromium, with no network."""

import json
import math
import re
from pathlib import Path
from urllib.parse import unquote

from harness import TINY, summary
from PIL import Image

# This script says how the page is laid out. It is added to a copy of the page that lacks the policy
# against scripts.
INSPECT = """<script>
const boxes = all =>
  [...all].map(each => each.getBoundingClientRect()).filter(box => box.width > 0);
const meet = (a, b) =>
  a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 3 && b.top < a.bottom - 3;
let labelled = 0, collisions = 0, outside = 0;
for (const svg of document.querySelectorAll("svg")) {
  const frame = svg.getBoundingClientRect(), labels = boxes(svg.querySelectorAll("text"));
  labelled += labels.length;
  collisions += labels.filter(a => labels.some(b => a !== b && meet(a, b))).length;
  outside += boxes(svg.querySelectorAll("text, rect, polyline, circle")).filter(box =>
    box.left < frame.left - 1 || box.right > frame.right + 1 ||
    box.top < frame.top - 1 || box.bottom > frame.bottom + 1).length;
}
const page = document.documentElement;
page.textContent = "@@" + encodeURIComponent(JSON.stringify({
  labelled, collisions, outside, text: document.body.innerText,
  sideways: page.scrollWidth > page.clientWidth, height: page.scrollHeight,
  scripts: document.scripts.length,
  foreign: document.querySelectorAll("[src], [href], [onload], b").length})) + "@@";
</script>"""


def look_at(shell, page):
    Path("copy.html").write_text(re.sub("<meta http-equiv.*", "", Path(page).read_text()) + INSPECT)
    browser = "unshare -rn chromium --headless --no-sandbox --disable-gpu"
    browser += " --user-data-dir=profile --window-size=1100,1500"
    seen = json.loads(unquote(shell.run(f"{browser} --dump-dom copy.html").out.split("@@")[1]))
    assert (
        not any(seen[fault] for fault in ("collisions", "outside", "sideways", "foreign"))
        and seen["scripts"] == 1
    )
    assert seen["labelled"] > 0
    shell.run(f"{browser} --screenshot=page.png {page}")
    colours = {colour for _, colour in Image.open("page.png").convert("RGB").getcolors(1 << 20)}
    assert {(0x00, 0x72, 0xB2), (0xE6, 0x9F, 0x00)} <= colours
    return seen


def test_runs_are_compared_and_their_names_stay_text(shell):
    name = "<script>document.title=1</script><b onload='x'>&amp;\"é"
    shell.train(f"{TINY} --epochs 20", 1, "plain")
    shell.run(
        f'yrun --yoke-local -n2 trainer {TINY} --epochs 20 --out "$NAME"',
        NAME=name,
        SLURMD_NODENAME="<b>",
    )
    shell.run('yoke report plain "$NAME"', NAME=name)
    text = look_at(shell, "plain/report.html")["text"]
    assert name in text and "<b>" in text and "ideal" in text


def test_512_ranks_and_a_million_steps(shell):
    """The files are a real run's, made up to that size."""
    shell.train(f"{TINY} --epochs 3", 2)
    result, steps = summary(), 1_000_000
    ranks = []
    for rank in range(512):
        time = {"data": 2, "compute": 88 if rank == 301 else 50, "communication": 9, "saving": 1}
        place = {"host": f"node{rank // 8:03}", "gpu": f"0000:{rank % 8 + 1}6:00.0"}
        cores = [half + 16 * (rank % 8) + core for half in (0, 128) for core in range(16)]
        place |= {"cpus": cores[:12] + cores[16:28], "spare_cpus": cores[12:16] + cores[28:]}
        ranks.append(
            result["ranks"][0]
            | place
            | {"rank": rank, "time": time | {"waiting": 100 - sum(time.values())}}
        )
    Path("run/summary.json").write_text(
        json.dumps(result | {"ranks": ranks, "steps": steps, "stragglers": [301]})
    )
    with Path("run/metrics.jsonl").open("w") as lines:
        for step in range(1, steps + 1):
            score = f',"eval":{{"correct":{step // 1300},"total":1000}}' * (step % 1000 == 0)
            loss = 7 / math.log(step + 2) + step % 7 / 20
            progress = f'"step":{step},"samples_seen":{8192 * step}'
            lines.write(f'{{{progress},"lr":{1 - step / steps},"loss":{loss}{score}}}\n')
    shell.run("yoke report run")
    assert Path("run/report.html").stat().st_size < 500_000
    seen = look_at(shell, "run/report.html")
    assert (
        seen["height"] < 2000
        and "rank 301 (slow)" in seen["text"]
        and "and 60 more" in seen["text"]
    )
