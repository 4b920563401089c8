import { type Floats, splitRows } from "../arithmetic.js";
import { ModelError } from "../errors.js";
import type { ModelFiles, Platform, Runtime } from "../platform.js";
import { Graph, toMatrix, toVector } from "./graph.js";
import { Head } from "./head.js";
import { loadVerifiedModel, type Manifest } from "./manifest.js";
import { type EncoderMigration, loadMigration } from "./migration.js";
import { computeProfile, type DiagonalGmm } from "./profile.js";
import { projectFeatures, type Projection } from "./projection.js";

const ENCODER_OUTPUTS = ["speech", "voice", "voice_frames", "features"] as const;
type EncoderOutputName = (typeof ENCODER_OUTPUTS)[number];

/** The encoder's outputs for one segment. An output that the model lacks is null. */
export interface EncoderOutput {
  features: Floats;
  encoderId: string;
  /** It has unit length. */
  speakerEmbedding: Floats | null;
  /** One speaker embedding for each 80 ms. */
  speakerFrames: Floats[] | null;
}

/** The loaded graphs of a device model. */
export class DeviceModel {
  readonly #migrations = new Map<string, Promise<EncoderMigration>>();

  private constructor(
    readonly runtime: Runtime,
    readonly manifest: Manifest,
    readonly head: Head,
    private readonly graphs: Readonly<Record<string, Graph>>,
    private readonly encoders: readonly (readonly [Graph, EncoderOutputName[]])[],
    /** The files that are loaded on demand. */
    private readonly otherFiles: ModelFiles,
  ) {}

  static async load({ runtime, model }: Platform): Promise<DeviceModel> {
    const [manifest, files] = await loadVerifiedModel(model);
    if (!Object.values(manifest.outputs).flat().includes("features")) {
      throw new ModelError(`the ${manifest.encoder} front end runs only in Python`);
    }
    const graphs: Record<string, Graph> = {};
    const encoders: [Graph, EncoderOutputName[]][] = [];
    for (const [file, outputs] of Object.entries(manifest.outputs)) {
      if (file === "head.onnx" || file === "profile.onnx") continue;
      graphs[file] = await Graph.load(runtime, files[file]);
      const names = ENCODER_OUTPUTS.filter((name) => outputs.includes(name));
      if (names.length) encoders[names.includes("speech") ? "unshift" : "push"]([graphs[file], names]);
    }
    const head = await Head.load(runtime, files["head.onnx"], manifest.bundle_id);
    const otherFiles = Object.fromEntries(Object.entries(files).filter(([name]) => !(name in graphs)));
    return new DeviceModel(runtime, manifest, head, graphs, encoders, otherFiles);
  }

  get vad(): Graph {
    return this.graphs["detector.onnx"];
  }

  get featureCount(): number {
    return this.graphs["space.onnx"].inputWidths.features;
  }

  /** Encodes one segment. Returns null if the speech classifier rejects it, as it does a laugh or a bark. */
  async encode(samples: Floats): Promise<EncoderOutput | null> {
    const outputs: Partial<Record<EncoderOutputName, Floats>> = {};
    for (const [graph, names] of this.encoders) {
      Object.assign(outputs, await graph.run({ samples: [samples, [samples.length]] }, names));
      if (outputs.speech && outputs.speech[0] < this.manifest.segmenter.speech_threshold) return null;
    }
    const { features, voice: speakerEmbedding = null, voice_frames: frames } = outputs;
    const speakerFrames =
      frames && speakerEmbedding ? splitRows(frames, frames.length / speakerEmbedding.length) : null;
    return features ? { features, speakerEmbedding, speakerFrames, encoderId: this.manifest.encoder_id } : null;
  }

  project(features: readonly Floats[]): Promise<Projection> {
    return projectFeatures(this.graphs["space.onnx"], features);
  }

  /** Returns each segment's probabilities in the order of `manifest.words`, or null without an emotion classifier. */
  async classifyEmotions(scores: readonly Floats[], durationsS: readonly number[]): Promise<Floats[] | null> {
    if (!("words.onnx" in this.graphs)) return null;
    const inputs = { scores: toMatrix(scores), seconds: toVector(durationsS) };
    return splitRows((await this.graphs["words.onnx"].run(inputs, ["words"])).words, scores.length);
  }

  /** Returns the bytes of the profile of the enrolled segments' `coordinates`, which have one duration each. */
  async computeProfile(coordinates: readonly Floats[], durationsS: readonly number[]): Promise<Uint8Array> {
    const ubm = JSON.parse(new TextDecoder().decode(this.otherFiles["background.json"])) as DiagonalGmm;
    return computeProfile(this.runtime, ubm, coordinates, durationsS);
  }

  /** Returns the migration from the encoder `sourceEncoderId`, or null if the model has none. */
  async loadMigration(sourceEncoderId: string): Promise<EncoderMigration | null> {
    const names = this.manifest.migrations?.[sourceEncoderId];
    if (!names) return null;
    const migration = this.#migrations.get(sourceEncoderId) ?? loadMigration(this.runtime, this.otherFiles, names);
    this.#migrations.set(sourceEncoderId, migration);
    return migration;
  }
}
