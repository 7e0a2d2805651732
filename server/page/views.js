// The scrolling pictures. All three show the same 6.4 seconds.

const HOP_SECONDS = 0.01;
const WINDOW_SECONDS = 0.03;
const TOP_HZ = 8000;
const SHADES = [[0, 0, 4], [66, 15, 110], [181, 54, 96], [251, 140, 60], [252, 250, 190]];

class Strip {
  constructor(canvas) {
    this.canvas = canvas;
    this.pen = canvas.getContext("2d");
    this.pen.clearRect(0, 0, canvas.width, canvas.height);
  }

  scroll(columns) {
    this.pen.globalCompositeOperation = "copy";
    this.pen.drawImage(this.canvas, -columns, 0);
    this.pen.globalCompositeOperation = "source-over";
  }
}

export class CodeRows extends Strip {
  add(codes) {
    this.scroll(1);
    codes.forEach((code, row) => {
      this.pen.fillStyle = `hsl(${(code * 360) / 1024} 60% 58%)`;
      this.pen.fillRect(this.canvas.width - 1, row, 1, 1);
    });
  }
}

export class Spectrogram extends Strip {
  constructor(canvas, sampleRate) {
    super(canvas);
    const span = Math.round(WINDOW_SECONDS * sampleRate);
    this.window = Float32Array.from({ length: span }, (_, i) => Math.sin((Math.PI * i) / span) ** 2 / span);
    this.hop = Math.round(HOP_SECONDS * sampleRate);
    this.size = 2 ** Math.ceil(Math.log2(span));
    this.binsPerRow = (TOP_HZ / canvas.height) * (this.size / sampleRate);
    this.pending = new Float32Array(span - this.hop);
  }

  add(samples) {
    const signal = concatenate(this.pending, samples);
    const columns = Math.floor((signal.length - this.window.length) / this.hop) + 1;
    this.pending = signal.slice(columns * this.hop);
    if (columns < 1) return;
    const { width, height } = this.canvas;
    const image = this.pen.createImageData(columns, height);
    for (let x = 0; x < columns; x++) {
      const power = powerSpectrum(this.window.map((w, i) => w * signal[x * this.hop + i]), this.size);
      for (let row = 0; row < height; row++) {
        const decibels = 10 * Math.log10((power[Math.round(row * this.binsPerRow)] ?? 0) + 1e-12);
        image.data.set(shade((decibels + 100) / 75), 4 * ((height - 1 - row) * columns + x));
      }
    }
    this.scroll(columns);
    this.pen.putImageData(image, width - columns, 0);
  }
}

export function concatenate(first, second) {
  const joined = new Float32Array(first.length + second.length);
  joined.set(first);
  joined.set(second, first.length);
  return joined;
}

function shade(level) {
  const place = Math.min(Math.max(level, 0), 0.999) * (SHADES.length - 1);
  const [low, high] = SHADES.slice(Math.floor(place));
  return [...low.map((value, i) => value + (high[i] - value) * (place % 1)), 255];
}

// A radix-2 FFT. AnalyserNode sees only what is playing, and we draw what is not heard too.
function powerSpectrum(samples, size) {
  const re = new Float32Array(size);
  const im = new Float32Array(size);
  for (let i = 0, reversed = 0; i < samples.length; i++) {
    re[reversed] = samples[i];
    let bit = size >> 1;
    for (; reversed & bit; bit >>= 1) reversed ^= bit;
    reversed |= bit;
  }
  for (let half = 1; half < size; half *= 2) {
    for (let k = 0; k < half; k++) {
      const cos = Math.cos((Math.PI * k) / half);
      const sin = -Math.sin((Math.PI * k) / half);
      for (let a = k, b = k + half; a < size; a += 2 * half, b += 2 * half) {
        const x = re[b] * cos - im[b] * sin;
        const y = re[b] * sin + im[b] * cos;
        re[b] = re[a] - x;
        im[b] = im[a] - y;
        re[a] += x;
        im[a] += y;
      }
    }
  }
  return re.subarray(0, size / 2).map((x, i) => x * x + im[i] * im[i]);
}
