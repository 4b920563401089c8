// The JavaScript counterpart of utterances.py, which documents the signal and the parameters.
import signal from "./signal.json" with { type: "json" };

export const SAMPLE_RATE = signal.sample_rate;

const NOISE_BLOCK_SAMPLES = 1024;
const NOISE_TONES_PER_BAND = 12;

function normalize(vector) {
  const norm = Math.hypot(...vector);
  return vector.map((value) => value / norm);
}

/** Returns a generator of uniform numbers in [0, 1), seeded by a hash of `key`. */
function createRandom(key) {
  let state = 0;
  const next = () => {
    state = (state + 0x9e3779b9) | 0;
    const mixed = Math.imul(state ^ (state >>> 16), 0x21f0aaad);
    return Math.imul(mixed ^ (mixed >>> 15), 0x735a2d97) >>> 0;
  };
  for (const character of key) state = next() ^ character.codePointAt(0);
  return () => next() / 2 ** 32;
}

function addTone(samples, hertz, amplitude, phase) {
  const step = (2 * Math.PI * hertz) / SAMPLE_RATE;
  const coefficient = 2 * Math.cos(step);
  let previous = amplitude * Math.sin(phase - step);
  let current = amplitude * Math.sin(phase);
  for (let index = 0; index < samples.length; index++) {
    samples[index] += current;
    const next = coefficient * current - previous;
    previous = current;
    current = next;
  }
}

/** Returns band-limited noise, as overlapping sine-windowed blocks of random tones. */
function makeNoise(sampleCount, random) {
  const hop = NOISE_BLOCK_SAMPLES / 2;
  const amplitude = signal.noise_rms / Math.sqrt(NOISE_TONES_PER_BAND);
  const taper = Float64Array.from({ length: 2 * hop }, (_, index) => Math.sin((Math.PI * index) / (2 * hop)));
  const noise = new Float64Array(sampleCount + 3 * hop);
  for (let start = 0; start < sampleCount + hop; start += hop) {
    const block = new Float64Array(NOISE_BLOCK_SAMPLES);
    for (const [low, high] of signal.noise_bands_hz) {
      for (let tone = 0; tone < NOISE_TONES_PER_BAND; tone++) {
        addTone(block, low + (high - low) * random(), amplitude, 2 * Math.PI * random());
      }
    }
    for (let index = 0; index < block.length; index++) noise[start + index] += block[index] * taper[index];
  }
  return noise.subarray(hop, hop + sampleCount);
}

/** Returns the unit vector of `speaker`, which is an index from 0 to 15 or a vector. Indices are orthogonal. */
export function getSpeakerEmbedding(speaker) {
  if (typeof speaker !== "number") return normalize([...speaker]);
  return Array.from({ length: signal.speaker_width }, (_, index) => Number(index === speaker));
}

/** Returns an embedding with the given `cosine` to the index `speaker`, rotated toward the index `toward`. */
export function makeSimilarSpeaker(speaker, cosine, toward = 15) {
  return getSpeakerEmbedding(speaker)
    .with(speaker, cosine)
    .with(toward, Math.sqrt(1 - cosine ** 2));
}

/** Returns 16 kHz samples, exact in 16 bits, that the stub model decodes as one segment. */
export function makeUtterance(options = {}) {
  const { speaker = 0, scores = [0, 0, 0], durationS = 4, seed = 0 } = options;
  const { content, embeddingNoise = 0, isSpeech = true } = options;
  const random = createRandom(JSON.stringify([speaker, scores, durationS, seed, content, embeddingNoise]));
  const sampleUniform = () => 2 * random() - 1;
  const noiseScale = embeddingNoise * Math.sqrt(3 / signal.speaker_width);
  const values = [
    ...normalize(getSpeakerEmbedding(speaker).map((value) => value + noiseScale * sampleUniform())),
    ...Array.from({ length: signal.content_width }, (_, index) => content?.[index] ?? content ?? sampleUniform()),
    ...scores,
  ];
  const period = new Float64Array(signal.frame_samples);
  addTone(period, signal.pilot_hz, signal.pilot_amplitude, 2 * Math.PI * random());
  [...values.map((value) => 1 + signal.modulation_depth * value), isSpeech ? 0 : 1].forEach((level, index) => {
    const hertz = signal.first_carrier_hz + index * signal.carrier_spacing_hz;
    addTone(period, hertz, level * signal.carrier_amplitude, 2 * Math.PI * random());
  });
  const samples = new Float32Array(makeNoise(Math.round(durationS * SAMPLE_RATE), random));
  for (let index = 0; index < samples.length; index++) {
    samples[index] *= 1 + 2.5 * Math.sin(index / 1200) ** 128;
    // A sample is never zero, because the segmenter trims zeros.
    samples[index] = (Math.round((samples[index] + period[index % period.length]) * 32768) || 1) / 32768;
  }
  return samples;
}

/** Returns `count` distinct utterances. Lists with different values of `options.seed` have none in common. */
export function makeUtterances(count, options = {}) {
  return Array.from({ length: count }, (_, index) => makeUtterance({ ...options, seed: [options.seed ?? 0, index] }));
}

/** Joins `clips`, with `gapS` of digital silence after each. A gap of at least 0.4 s ends a segment. */
export function concatenateClips(clips, gapS = 0.5) {
  const gapSamples = Math.round(gapS * SAMPLE_RATE);
  const samples = new Float32Array(clips.reduce((total, clip) => total + clip.length + gapSamples, 0));
  let offset = 0;
  for (const clip of clips) {
    samples.set(clip, offset);
    offset += clip.length + gapSamples;
  }
  return samples;
}

/** Returns the bytes of a mono 16-bit WAV file. */
export function encodeWav(samples, sampleRate = SAMPLE_RATE) {
  const bytes = new Uint8Array(44 + 2 * samples.length);
  const header = new Uint32Array(bytes.buffer, 0, 11);
  header.set([0, bytes.length - 8, 0, 0, 16, 0x10001, sampleRate, 2 * sampleRate, 0x100002, 0, bytes.length - 44]);
  for (const [offset, tag] of Object.entries({ 0: "RIFF", 8: "WAVEfmt ", 36: "data" })) {
    bytes.set(new TextEncoder().encode(tag), Number(offset));
  }
  new Int16Array(bytes.buffer, 44).set(samples.map((sample) => Math.round(sample * 32768)));
  return bytes;
}
