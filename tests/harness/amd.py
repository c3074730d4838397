"""AMD GPUs for a machine: the files of amdgpu and KFD, under GPUHERD_SYSROOT."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.machine import Machine

MIB = 1 << 20


def _write(path: Path, content: object) -> None:
    """A reader never sees half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}")
    draft.write_text(f"{content}\n")
    draft.replace(path)


@dataclass
class Card:
    device: Path
    node: Path
    kfd_id: int
    render: str

    def set(self, **attributes: object) -> None:
        for name, value in attributes.items():
            _write(self.device / name, value)

    def set_sensors(self, **attributes: int) -> None:
        for name, value in attributes.items():
            _write(self.device / "hwmon/hwmon4" / name, value)

    def use(self, mib: int, busy: int = 0) -> None:
        self.set(mem_info_vram_used=mib * MIB, gpu_busy_percent=busy)


class Amd:
    def __init__(self, machine: Machine) -> None:
        self.root = machine.root / "sysroot"
        self.kfd = self.root / "sys/class/kfd/kfd"
        self.cards: list[Card] = []
        _write(self.kfd / "topology/nodes/0/gpu_id", 0)
        _write(self.kfd / "topology/nodes/0/properties", "cpu_cores_count 64\ndrm_render_minor 0")
        (self.kfd / "proc").mkdir()
        (self.root / "proc").symlink_to("/proc")
        machine.env["GPUHERD_SYSROOT"] = str(self.root)

    def add_card(self, total_mib: int = 65520, in_kfd: bool = True, **attributes: object) -> Card:
        """An idle MI210. Later cards come later for KFD, and earlier on the bus and for DRM."""
        place = len(self.cards)
        nodes = self.kfd / "topology/nodes"
        card = Card(
            device=self.root / f"sys/bus/pci/devices/0000:{0xC3 - place:02x}:00.0",
            node=nodes / str(len(list(nodes.iterdir()))),
            kfd_id=41000 + place,
            render=f"renderD{140 - place}",
        )
        card.use(10)
        card.set(mem_info_vram_total=total_mib * MIB, unique_id=f"{0xAB00 + place:016x}")
        card.set(**attributes)
        for name in (f"card{12 - place}", card.render):
            (self.root / "sys/class/drm" / name).mkdir(parents=True)
            (self.root / "sys/class/drm" / name / "device").symlink_to(card.device)
        _write(self.root / "dev/dri" / card.render, "")
        if in_kfd:
            _write(card.node / "gpu_id", card.kfd_id)
            properties = f"gfx_target_version 90010\ndrm_render_minor {140 - place}"
            _write(card.node / "properties", f"cpu_cores_count 0\n{properties}")
        self.cards.append(card)
        return card

    def add_cards(self, count: int) -> list[Card]:
        return [self.add_card() for _ in range(count)]

    def compute(self, pid: int, card: Card, mib: int, queue: bool = True) -> None:
        """Show a process as ROCm's, with a memory file for every card."""
        folder = self.kfd / f"proc/{pid}"
        for other in self.cards:
            _write(folder / f"vram_{other.kfd_id}", mib * MIB if other is card else 0)
        if queue:
            _write(folder / "queues/0/gpuid", card.kfd_id)

    def leave(self, pid: int) -> None:
        shutil.rmtree(self.kfd / f"proc/{pid}")

    def descriptor(self, pid: int, fd: int, target: str, info: Mapping[str, object]) -> None:
        """Give a real process a made-up descriptor. Procfs then shows only such processes."""
        proc = self.root / "proc"
        if proc.is_symlink():
            proc.unlink()
            proc.mkdir()
            for entry in Path("/proc").iterdir():
                if not entry.name.isdigit():
                    (proc / entry.name).symlink_to(entry)
        folder = proc / str(pid)
        if not folder.exists():
            (folder / "fd").mkdir(parents=True)
            for entry in Path(f"/proc/{pid}").iterdir():
                if entry.name not in ("fd", "fdinfo"):
                    (folder / entry.name).symlink_to(entry)
        lines = [f"{key}:\t{value}" for key, value in {"pos": 0, **info}.items()]
        _write(folder / f"fdinfo/{fd}", "\n".join(lines))
        if not (folder / f"fd/{fd}").is_symlink():
            (folder / f"fd/{fd}").symlink_to(target)

    def client(self, pid: int, card: Card, client: int, fd: int = 5, **keys: object) -> None:
        """Open a card without ROCm. `engine_gfx="5 ns"` becomes the line drm-engine-gfx."""
        keys = {"driver": "amdgpu", "client_id": client, "pdev": card.device.name, **keys}
        info = {"drm-" + key.replace("_", "-"): value for key, value in keys.items()}
        self.descriptor(pid, fd, f"/dev/dri/{card.render}", info)
