// The tests of users and of the cloud client. tests/typescript/test_users.py supplies the stub models and the servers.

import "./attribution.js";
import "./cloud.js";
import "./corrections.js";
import "./enrolment.js";
import "./history.js";
import "./storage.js";
import "./upgrades.js";
import "./vectors.js";
