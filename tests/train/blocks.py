"""Small drawn datasets: coloured rectangles on grey noise, in the YOLO format."""

import cv2
import numpy as np

COLOURS = {"red": (0, 0, 230), "green": (0, 200, 0), "blue": (230, 0, 0)}
HEIGHT, WIDTH = 72, 96


def draw_blocks(root, names=("red", "green"), train=16, val=6, seed=0):
    """Each picture has one block in its left half and one in its right."""
    random = np.random.default_rng(seed)
    for split, count in ("train", train), ("val", val):
        for index in range(count):
            picture, rows = random.integers(90, 130, (HEIGHT, WIDTH, 1), np.uint8).repeat(3, axis=2), []
            for half in range(2):
                class_id, (w, h) = random.integers(len(names)), random.integers(22, 40, 2)
                x, y = half * WIDTH // 2 + random.integers(WIDTH // 2 - w), random.integers(HEIGHT - h)
                picture[y : y + h, x : x + w] = COLOURS[names[class_id]]
                rows.append(f"{class_id} {(x + w / 2) / WIDTH} {(y + h / 2) / HEIGHT} {w / WIDTH} {h / HEIGHT}\n")
            for kind in "images", "labels":
                (root / kind / split).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(root / "images" / split / f"{split}{index}.png"), picture)
            (root / "labels" / split / f"{split}{index}.txt").write_text("".join(rows))
    (root / "data.yaml").write_text(f"names: {list(names)}\n")
    return root
