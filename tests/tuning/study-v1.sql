BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('v3.2.0.a');
CREATE TABLE studies (
	study_id INTEGER NOT NULL, 
	study_name VARCHAR(512) NOT NULL, 
	PRIMARY KEY (study_id)
);
INSERT INTO "studies" VALUES(1,'denge');
CREATE TABLE study_directions (
	study_direction_id INTEGER NOT NULL, 
	direction VARCHAR(8) NOT NULL, 
	study_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	PRIMARY KEY (study_direction_id), 
	UNIQUE (study_id, objective), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "study_directions" VALUES(1,'MINIMIZE',1,0);
CREATE TABLE study_system_attributes (
	study_system_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_system_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
CREATE TABLE study_user_attributes (
	study_user_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_user_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "study_user_attributes" VALUES(1,1,'denge','{"version": 1, "model": "cfb069284e6372bd9d898d9bbda409a23604d120747b03e9fec1448f255f022c", "optimiser": "Adam", "learning rate": 0.001, "epochs": 3, "patience": 10, "validation data": 142.66583771631122}');
CREATE TABLE trial_heartbeats (
	trial_heartbeat_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	heartbeat DATETIME NOT NULL, 
	PRIMARY KEY (trial_heartbeat_id), 
	UNIQUE (trial_id), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_intermediate_values (
	trial_intermediate_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	step INTEGER NOT NULL, 
	intermediate_value FLOAT, 
	intermediate_value_type VARCHAR(7) NOT NULL, 
	PRIMARY KEY (trial_intermediate_value_id), 
	UNIQUE (trial_id, step), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_intermediate_values" VALUES(1,1,0,2.87302184104919433593e+00,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(2,1,1,2.86533617973327636718e+00,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(3,2,0,2.874599456787109375e+00,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(4,2,1,2.86758375167846679687e+00,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(5,3,0,2.87959718704223632812e+00,'FINITE');
INSERT INTO "trial_intermediate_values" VALUES(6,3,1,2.87816214561462402343e+00,'FINITE');
CREATE TABLE trial_params (
	param_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	param_name VARCHAR(512), 
	param_value FLOAT, 
	distribution_json TEXT, 
	PRIMARY KEY (param_id), 
	UNIQUE (trial_id, param_name), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_params" VALUES(1,3,'learning_rate',2.14913707297208764809e-04,'{"name": "FloatDistribution", "attributes": {"step": null, "low": 0.0001, "high": 0.03, "log": true}}');
INSERT INTO "trial_params" VALUES(2,3,'weight_decay',1.59432605051685882813e-01,'{"name": "FloatDistribution", "attributes": {"step": null, "low": 0.001, "high": 10.0, "log": true}}');
INSERT INTO "trial_params" VALUES(3,3,'dropout:2',0.55,'{"name": "FloatDistribution", "attributes": {"step": 0.05, "low": 0.0, "high": 0.6, "log": false}}');
CREATE TABLE trial_system_attributes (
	trial_system_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_system_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_user_attributes (
	trial_user_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_user_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_user_attributes" VALUES(1,1,'denge','{"learning_rate": 0.001, "weight_decay": 0.0, "dropout": {"2": 0.0}, "number": 0, "state": "complete", "train_losses": [4.48054313659668, 4.471081256866455, 4.461665153503418], "val_losses": [2.8730218410491943, 2.8653361797332764, 2.8577795028686523], "failure": null}');
INSERT INTO "trial_user_attributes" VALUES(2,2,'denge','{"learning_rate": 0.001, "weight_decay": 0.001, "dropout": {"2": 0.5}, "number": 1, "state": "complete", "train_losses": [4.166016101837158, 4.629167079925537, 4.40547513961792], "val_losses": [2.8745994567871094, 2.867583751678467, 2.8608930110931396], "failure": null}');
INSERT INTO "trial_user_attributes" VALUES(3,3,'denge','{"learning_rate": 0.000215, "weight_decay": 0.159, "dropout": {"2": 0.55}, "number": 2, "state": "complete", "train_losses": [4.004236698150635, 4.762711048126221, 4.39052152633667], "val_losses": [2.8795971870422363, 2.878162145614624, 2.876755952835083], "failure": null}');
CREATE TABLE trial_values (
	trial_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	value FLOAT, 
	value_type VARCHAR(7) NOT NULL, 
	PRIMARY KEY (trial_value_id), 
	UNIQUE (trial_id, objective), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_values" VALUES(1,1,0,2.85777950286865234375e+00,'FINITE');
INSERT INTO "trial_values" VALUES(2,2,0,2.86089301109313964843e+00,'FINITE');
INSERT INTO "trial_values" VALUES(3,3,0,2.87675595283508300781e+00,'FINITE');
CREATE TABLE trials (
	trial_id INTEGER NOT NULL, 
	number INTEGER, 
	study_id INTEGER, 
	state VARCHAR(8) NOT NULL, 
	datetime_start DATETIME, 
	datetime_complete DATETIME, 
	PRIMARY KEY (trial_id), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "trials" VALUES(1,0,1,'COMPLETE','2026-12-26 07:44:59.836620','2026-12-26 07:44:59.899056');
INSERT INTO "trials" VALUES(2,1,1,'COMPLETE','2026-12-26 07:44:59.919015','2026-12-26 07:44:59.948156');
INSERT INTO "trials" VALUES(3,2,1,'COMPLETE','2026-12-26 07:44:59.959835','2026-12-26 07:45:00.003089');
CREATE TABLE version_info (
	version_info_id INTEGER NOT NULL, 
	schema_version INTEGER, 
	library_version VARCHAR(256), 
	PRIMARY KEY (version_info_id), 
	CHECK (version_info_id=1)
);
INSERT INTO "version_info" VALUES(1,12,'5.1.0');
CREATE UNIQUE INDEX ix_studies_study_name ON studies (study_name);
CREATE INDEX ix_trials_study_id ON trials (study_id);
COMMIT;
