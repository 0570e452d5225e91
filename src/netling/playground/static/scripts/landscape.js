// The race's loss surface as a contour map.

const BANDS = 14; // for each factor of e in 1 + loss
const HIGHEST_BAND = 30;
const [DEEP, HIGH] = [
  [128, 150, 172],
  [250, 251, 252],
];

/** A canvas of the given size. `losses` is a square of samples in reading order. */
export function contourMap(losses, width, height) {
  const samples = Math.sqrt(losses.length);
  const between = (a, b, share) => a + (b - a) * share;
  function levelAt(x, y) {
    const [across, down] = [(x / width) * samples - 0.5, (y / height) * samples - 0.5];
    const [column, row] = [across, down].map((each) =>
      Math.min(Math.max(Math.floor(each), 0), samples - 2),
    );
    const along = (at) => between(losses[at], losses[at + 1], across - column);
    const first = row * samples + column;
    return BANDS * Math.log1p(between(along(first), along(first + samples), down - row));
  }

  const levels = Float32Array.from({ length: (width + 1) * (height + 1) }, (_, at) =>
    levelAt(at % (width + 1), Math.floor(at / (width + 1))),
  );
  const image = new ImageData(width, height);
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const [at, pixel] = [y * (width + 1) + x, 4 * (y * width + x)];
      const level = levels[at];
      const slope = Math.hypot(levels[at + 1] - level, levels[at + width + 1] - level);
      const pixelsFromLine = level < 0.5 ? Infinity : Math.abs(level - Math.round(level)) / slope;
      const line = 1 - 0.16 * Math.max(1 - pixelsFromLine, 0);
      const share = Math.min(Math.floor(level) / HIGHEST_BAND, 1) ** 0.7;
      for (let channel = 0; channel < 3; channel++) {
        image.data[pixel + channel] = line * between(DEEP[channel], HIGH[channel], share);
      }
      image.data[pixel + 3] = 255;
    }
  }
  const canvas = new OffscreenCanvas(width, height);
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}
