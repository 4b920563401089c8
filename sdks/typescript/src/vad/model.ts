// Speech probability for each 32 ms frame: a low-pass filter, automatic gain control, then a recurrent network.

import { dot, type Floats, splitRows, toDecibels } from "../arithmetic.js";
import type { Graph } from "../model/graph.js";
import type { VadOptions } from "../model/manifest.js";

export const FRAME_SAMPLES = 512;

/** The samples before a frame that the network also takes as input. */
const CONTEXT_SAMPLES = 64;
const FILTER_DELAY = 2;

/** The state of the VAD for one continuous signal. */
export class VadStream {
  readonly #history = new Float32Array(FILTER_DELAY + CONTEXT_SAMPLES + FRAME_SAMPLES);
  #peakDb = -Infinity;
  #floorDb = Infinity;
  #h: Floats;
  #c: Floats;

  constructor(
    private readonly graph: Graph,
    private readonly options: VadOptions,
  ) {
    this.#h = this.#c = new Float32Array(graph.inputWidths.h);
  }

  /** Returns the speech probability of each frame. The length of `samples` is a multiple of `FRAME_SAMPLES`. */
  async computeProbabilities(samples: Floats): Promise<Floats> {
    const shape = [samples.length / FRAME_SAMPLES, CONTEXT_SAMPLES + FRAME_SAMPLES];
    const frames = new Float32Array(shape[0] * shape[1]);
    splitRows(frames, shape[0]).forEach((frame, index) => {
      this.#applyLowPass(samples.subarray(index * FRAME_SAMPLES, (index + 1) * FRAME_SAMPLES), frame);
      this.#applyGainControl(frame);
    });
    const stateShape = [1, 1, this.#h.length];
    const inputs = { rows: [frames, shape], h: [this.#h, stateShape], c: [this.#c, stateShape] } as const;
    const outputs = await this.graph.run(inputs, ["probabilities", "next_h", "next_c"]);
    [this.#h, this.#c] = [outputs.next_h, outputs.next_c];
    return outputs.probabilities;
  }

  /** The FIR filter (1, 2, 1) attenuates the band just under 8 kHz, in which resamplers differ. */
  #applyLowPass(samples: Floats, frame: Floats): void {
    const history = this.#history.copyWithin(0, FRAME_SAMPLES);
    history.set(samples, FILTER_DELAY + CONTEXT_SAMPLES);
    if (this.options.remove_offset) removeDcOffset(history.subarray(-FRAME_SAMPLES));
    for (let i = 0; i < frame.length; i++) frame[i] = history[i] + 2 * history[i + 1] + history[i + 2];
  }

  /**
   * Scales the recent peak level to `target_db`, because the network misses quiet speech. The gain is limited so that
   * the noise floor stays `headroom_db` below that target. The result is independent of the input level.
   */
  #applyGainControl(frame: Floats): void {
    const { target_db, headroom_db, release_db_per_row, floor_rise_db_per_row } = this.options;
    const levelDb = toDecibels(dot(frame, frame) / frame.length);
    this.#peakDb = Math.max(levelDb, this.#peakDb - release_db_per_row);
    this.#floorDb = Math.min(levelDb, this.#floorDb + floor_rise_db_per_row);
    const gain = 10 ** ((target_db - Math.max(this.#peakDb, this.#floorDb + headroom_db)) / 20);
    for (let i = 0; i < frame.length; i++) frame[i] *= gain;
  }
}

/** Subtracts the mean from the nonzero samples. Zeros stay, or the end of a recording would become a step. */
function removeDcOffset(frame: Floats): void {
  let total = 0;
  let count = 0;
  for (let i = 0; i < frame.length; i++) {
    total += frame[i];
    if (frame[i]) count++;
  }
  const mean = total / count;
  for (let i = 0; i < frame.length; i++) if (frame[i]) frame[i] -= mean;
}
