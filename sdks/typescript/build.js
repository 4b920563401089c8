// Builds dist/: the gRPC stubs, the compiled source, and copies of the Python package's model and profile graph.

import { execSync } from "node:child_process";
import { cpSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";

const PYTHON_PACKAGE = "../../edge_sdk";
const GENERATED = "src/model/generated";

rmSync("dist", { recursive: true, force: true });
mkdirSync(GENERATED, { recursive: true });

const { paths } = JSON.parse(readFileSync(`${PYTHON_PACKAGE}/default_model/manifest.json`, "utf8"));
const urls = Object.entries({ ...paths, "manifest.json": "manifest.json" }).map(([name, path]) => {
  cpSync(`${PYTHON_PACKAGE}/default_model/${path}`, `dist/default-model/${name}`);
  // A bundler emits a file only if its URL is a literal in this form.
  return `"${name}": new URL("../../default-model/${name}", import.meta.url)`;
});
writeFileSync(
  `${GENERATED}/packaged-files.ts`,
  `export const listPackagedFiles = () => ({\n${urls.join(",\n")}\n});\n`,
);

const profileGraph = readFileSync(`${PYTHON_PACKAGE}/model/profile.onnx`);
writeFileSync(`${GENERATED}/profile-graph.ts`, `export const PROFILE_GRAPH = [${profileGraph.join()}];\n`);

cpSync("../../LICENSE", "dist/LICENSE");
execSync("buf generate && tsc", { stdio: "inherit" });
