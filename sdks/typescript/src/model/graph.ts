// The only module that calls onnxruntime.

import type { InferenceSession, Tensor } from "onnxruntime-common";
import { concat, type Floats, splitRows } from "../arithmetic.js";
import { getErrorMessage, ModelError } from "../errors.js";
import type { Runtime } from "../platform.js";
import { Queue } from "../queue.js";

/** A tensor's values and its shape. */
export type Input = readonly [Floats, readonly number[]];

const SESSION_OPTIONS: InferenceSession.SessionOptions = {
  intraOpNumThreads: 1,
  interOpNumThreads: 1,
  enableMemPattern: false, // a plan for each input length costs memory, and saves no time
  logSeverityLevel: 4, // failures are reported as exceptions
  // On Arm chips with SME, the fused operator quantizes each row separately, so scores would differ from other chips'.
  extra: { optimization: { disable_specified_optimizers: "DynamicQuantizeMatMulFusion" } },
};

// Calls into the WebAssembly build share one stack, so they must not overlap.
const queue = new Queue();
const sessionRegistry = new FinalizationRegistry<InferenceSession>(
  (session) => void queue.run(() => session.release()),
);

/** A loaded ONNX graph. Garbage collection releases its session. */
export class Graph {
  private constructor(
    private readonly runtime: Runtime,
    private readonly session: InferenceSession,
  ) {
    sessionRegistry.register(this, session);
  }

  static async load(runtime: Runtime, data: Uint8Array): Promise<Graph> {
    try {
      const create = (): Promise<InferenceSession> =>
        runtime.InferenceSession.create(toOwnBuffer(data), { ...SESSION_OPTIONS });
      return new Graph(runtime, await queue.run(create));
    } catch (cause) {
      throw new ModelError(`a graph cannot be loaded: ${getErrorMessage(cause)}`, { cause });
    }
  }

  /** The last dimension of each input. */
  get inputWidths(): Record<string, number> {
    const inputs = this.session.inputMetadata as InferenceSession.TensorValueMetadata[];
    return Object.fromEntries(inputs.map(({ name, shape }) => [name, Number(shape.at(-1))]));
  }

  async run<Name extends string, Data = Floats>(
    inputs: Record<string, Input>,
    outputNames: readonly Name[],
  ): Promise<Record<Name, Data>> {
    const feeds = Object.entries(inputs).map(([name, [values, shape]]): [string, Tensor] => [
      name,
      new this.runtime.Tensor(toOwnBuffer(values), shape),
    ]);
    const outputs = await queue.run(() => this.session.run(Object.fromEntries(feeds), outputNames));
    return Object.fromEntries(outputNames.map((name) => [name, outputs[name].data])) as Record<Name, Data>;
  }

  /** Runs a graph that maps each of `rows` to one row of the output. */
  async mapRows(inputName: string, rows: readonly Floats[], outputName: string): Promise<Floats[]> {
    if (!rows.length) return [];
    return splitRows((await this.run({ [inputName]: toMatrix(rows) }, [outputName]))[outputName], rows.length);
  }
}

export function toMatrix(rows: readonly ArrayLike<number>[]): Input {
  return [concat(rows), [rows.length, rows[0].length]];
}

export function toVector(values: ArrayLike<number>): Input {
  return [Float32Array.from(values), [values.length]];
}

/** Copies a view of part of a buffer, because onnxruntime-react-native ignores `byteOffset` and reads the buffer. */
function toOwnBuffer<Values extends Floats | Uint8Array>(values: Values): Values {
  if (values.byteLength === values.buffer.byteLength) return values;
  return (values instanceof Float32Array ? values.slice() : new Uint8Array(values)) as Values;
}
