"""A printed result with its picture, as a notebook shows it."""

import base64
import html
import io

from matplotlib.figure import Figure


def text_and_picture(text: str, figure: Figure | None = None, description: str = "") -> str:
    parts = [f'<pre style="overflow-x: auto">{html.escape(text)}</pre>']
    if figure is not None:
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=110)
        data = base64.b64encode(picture.getvalue()).decode()
        parts.append(f'<img style="max-width: 100%" alt="{description}" src="data:image/png;base64,{data}">')
    return f"<div>{''.join(parts)}</div>"
