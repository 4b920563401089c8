// One process runs these tests, so that they share the loaded models. tests/typescript/test_node.py starts it.

import "./vectors.js";
import "./packaged-model.js";
import "./scoring.js";
import "./streams.js";
import "./turns.js";
import "./calls.js";
import "./groups.js";
import "./worker-thread.js";
