//! Runs a model over the rows of a partition, and fills the columns of all the calls that read that model.

use super::partition_rows::PartitionRows;
use crate::learn::{Example, Model, ModelId, ModelKind, Prediction, SavedModel};
use crate::sql::physical::{ModelOutput, Stage, WindowFunction, WindowFunctionKind, WindowFunctions};
use crate::types::{Column, Quality, ScalarRef, Type, float_to_word};

/// A larger feature is limited to this size, so that the sums of its squares stay finite.
const MAX_MAGNITUDE: f64 = 1e100;

/// Evaluates the first call of a model. The later calls of the same model do nothing themselves.
pub struct ModelEvaluator {
    pub kind: ModelKind,
    /// Whether a key of the partition that is being evaluated is the victim of an open incident.
    pub is_under_incident: bool,
    /// The input columns of the time, the quality, the target and the features.
    argument_columns: Vec<usize>,
    /// The position among the stage's functions, and the output, of each call of the model.
    outputs: Vec<(usize, ModelOutput)>,
    query: String,
    call: String,
    result_type: Type,
    feature_names: Vec<String>,
}

impl ModelEvaluator {
    /// Returns the evaluator for the function at `position`, if that is the first call of a model.
    pub fn new(stage: &Stage, spec: &WindowFunctions, position: usize) -> Option<ModelEvaluator> {
        let WindowFunction { kind: WindowFunctionKind::Model(kind, _), ref arguments, ref argument_texts } =
            spec.functions[position]
        else {
            return None;
        };
        let outputs = Vec::from_iter((0..).zip(&spec.functions).filter_map(|(position, other)| match other.kind {
            WindowFunctionKind::Model(other_kind, output) if other_kind == kind && other.arguments == *arguments => {
                Some((position, output))
            }
            _ => None,
        }));
        let function = match kind {
            ModelKind::SeasonalBaseline => "seasonal_baseline",
            ModelKind::HoeffdingTree => "hoeffding_tree",
            ModelKind::AmRules => "amrules",
            ModelKind::CluStream { .. } => "clustream",
        };
        (outputs[0].0 == position).then(|| ModelEvaluator {
            kind,
            is_under_incident: false,
            argument_columns: arguments.clone(),
            outputs,
            query: stage.query.clone(),
            result_type: stage.columns[spec.input_width + position].key.ty,
            call: format!("{function}({})", argument_texts.join(", ")),
            feature_names: argument_texts[argument_texts.len() + 3 - arguments.len()..].into(),
        })
    }

    pub fn id(&self, partition: String) -> ModelId {
        ModelId {
            query: self.query.clone(),
            call: self.call.clone(),
            result_type: self.result_type.to_string(),
            partition,
        }
    }

    pub fn save(&self, model: &Model, partition: String) -> SavedModel {
        SavedModel { id: self.id(partition), feature_names: self.feature_names.clone(), state: model.encode() }
    }

    /// Appends the results for the new rows to the calls' columns in `results`. Returns whether a label was not learned.
    pub fn evaluate(&self, rows: &PartitionRows, model: &mut Model, results: &mut [Column]) -> bool {
        let argument = |position: usize| &rows.batch.columns[self.argument_columns[position]];
        let explains = self.outputs.iter().any(|(_, output)| *output == ModelOutput::Explanation);
        let (mut features, mut has_excess_class) = (Vec::new(), false);
        for row in rows.new_rows.clone() {
            let number = |column: &Column| {
                if column.is_null(row) { f64::NAN } else { column.f64_at(row).clamp(-MAX_MAGNITUDE, MAX_MAGNITUDE) }
            };
            features.clear();
            features.extend((3..self.argument_columns.len()).map(|position| number(argument(position))));
            let qualities = [Quality::Exact, Quality::Estimated, Quality::LowerBound];
            let example = Example {
                time_ns: argument(0).words[row],
                quality: qualities
                    .into_iter()
                    .find(|it| argument(1).scalar(row) == ScalarRef::Bytes(it.name().as_bytes())),
                label: (argument(2).scalar(row), argument(2).ty),
                target: number(argument(2)),
                features: &features,
                is_under_incident: self.is_under_incident,
            };
            let prediction = model.predict_and_learn(self.kind, &example, explains.then_some(&self.feature_names[..]));
            has_excess_class |= prediction.has_excess_class;
            for &(position, output) in &self.outputs {
                results[position].push(read_output(&prediction, output).unwrap_or(ScalarRef::Null));
            }
        }
        has_excess_class
    }
}

fn read_output(prediction: &Prediction, output: ModelOutput) -> Option<ScalarRef<'_>> {
    let number = match output {
        ModelOutput::Value => return ScalarRef::decode_all(&prediction.value).next(),
        ModelOutput::Explanation => return Some(ScalarRef::Bytes(prediction.explanation.as_ref()?.as_bytes())),
        ModelOutput::Confidence => prediction.confidence,
        ModelOutput::Distance => prediction.distance,
        ModelOutput::Low => prediction.low,
        ModelOutput::High => prediction.high,
    };
    float_to_word(number?).map(ScalarRef::Inline)
}

/// Returns the name of a key without the name of its input, so that adding a join does not rename the saved models.
pub fn unqualified(key_name: &str) -> String {
    let is_plain = key_name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte));
    key_name.rsplit('.').next().filter(|_| is_plain).unwrap_or(key_name).into()
}

/// Returns the name of the partition in one row of its key columns, such as `destIP = 192.0.2.7`.
pub fn describe_partition(key_names: &[String], keys: &[&Column], row: usize) -> String {
    let describe = |(name, key): (&String, &&Column)| match key.scalar(row) {
        ScalarRef::Null => format!("{name} IS NULL"),
        value => format!("{name} = {}", value.display(key.ty)),
    };
    Vec::from_iter(key_names.iter().zip(keys).map(describe)).join(", ")
}
