"""A harmless dataset in MUTE's layout."""

import numpy as np

from helpers import save_picture, write_xlsx

PHRASES = ["আজ আকাশ খুব নীল", "বৃষ্টি পড়ছে সারাদিন, so boring"]


def make_mute(folder):
    """Remarks on the weather, in MUTE's layout. The rainy ones stand in for hate."""
    number = 0
    for split, size in {"train": 48, "valid": 12, "test": 12}.items():
        sheet = [["image_name", "Captions", "Label"]]
        for _ in range(size):
            number += 1
            kind, name = int(number % 3 == 0), f"KAM ({number}).jpg"
            save_picture(folder / "Memes" / name, number, tint=127 * np.eye(3)[kind])
            sheet.append([name, f"{PHRASES[kind]} {number}", ["not-hate", "hate"][kind]])
        write_xlsx(folder / f"{split}_hate.xlsx", Sheet1=sheet)
    return folder
