// Okabe and Ito's colours, which stay apart with any kind of colour blindness.
// The server sends shades: bytes that hold a colour's number and a strength (see pictures.py).

export const COLOURS = [
  "#e69f00",
  "#0072b2",
  "#009e73",
  "#cc79a7",
  "#d55e00",
  "#56b4e9",
  "#f0e442",
  "#333333",
];
export const [NEGATIVE, POSITIVE] = COLOURS;
export const [INK, MUTED, FAINT] = ["#1b2733", "#566573", "#e6ebf0"];
export const LEVELS = 32;

function mixtures(fullest) {
  return Array.from({ length: 256 }, (_, shade) => {
    const colour = COLOURS[Math.floor(shade / LEVELS)];
    const strength = (fullest * (shade % LEVELS)) / (LEVELS - 1);
    const channel = (at) => 255 - strength * (255 - parseInt(colour.slice(at, at + 2), 16));
    return [1, 3, 5].map(channel).map(Math.round);
  });
}

const asPixels = (table) =>
  new Uint32Array(Uint8Array.from(table.flatMap((rgb) => [...rgb, 255])).buffer);
const FULL = mixtures(1);
const PIXELS = { full: asPixels(mixtures(0.9)), pale: asPixels(mixtures(0.55)) };

export function bytesOf(text) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = characters.charCodeAt(at);
  return bytes;
}

/** One pixel for each shade, in a square unless `width` says. The browser smooths it to size. */
export function paint(canvas, shades, tone = "full", width = Math.sqrt(shades.length)) {
  const image = new ImageData(width, shades.length / width);
  const [pixels, table] = [new Uint32Array(image.data.buffer), PIXELS[tone]];
  for (let at = 0; at < shades.length; at++) pixels[at] = table[shades[at]];
  if (canvas.width !== width) Object.assign(canvas, { width, height: image.height });
  canvas.getContext("2d").putImageData(image, 0, 0);
}

/** A data point. Each colour has a shape of its own, so colour is never the only sign. */
export function mark(pen, x, y, radius, shade, outline, isClass = true) {
  const shape = isClass ? Math.floor(shade / LEVELS) : 0;
  const corners = [0, 4, 3, 4, 3, 5, 6, 5][shape];
  const turn = [0, 0.5, 0, 0, 0.5, 0, 0, 0.5][shape];
  pen.beginPath();
  if (!corners) pen.arc(x, y, radius, 0, 2 * Math.PI);
  for (let corner = 0; corner < corners; corner++) {
    const [angle, reach] = [
      (2 * Math.PI * (corner + turn)) / corners,
      radius * (1 + 3.8 / corners ** 2),
    ];
    pen.lineTo(x + reach * Math.sin(angle), y - reach * Math.cos(angle));
  }
  pen.closePath();
  pen.fillStyle = `rgb(${FULL[shade]})`;
  pen.fill();
  if (outline) {
    pen.strokeStyle = outline;
    pen.stroke();
  }
}
