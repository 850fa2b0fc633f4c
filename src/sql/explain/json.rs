//! A plan as the console draws it.

use serde_json::{Value, json};

use crate::sql::physical::{Origin, Plan, SEVERITIES, Target};

impl Plan {
    /// Stages and edges are in the order of their costs.
    pub fn picture(&self) -> Value {
        let stages = (0..self.stages.len()).map(|at| json!({"query": self.stages[at].query, "work": self.work_of(at)}));
        let edges = self.edges.iter().map(|edge| {
            json!({
                "from": match edge.origin {
                    Origin::Packets(stream) => json!({"stream": stream.name}),
                    Origin::Stage(stage) => json!({"stage": stage}),
                },
                "to": match edge.target {
                    Target::Stage { stage, .. } => json!({"stage": stage}),
                    Target::Output(output) => json!({"output": self.outputs[output].sustains.unwrap_or(output)}),
                },
                "source": self.source(edge),
                "combines": edge.combines,
                "crosses_ring": !edge.is_local,
            })
        });
        let outputs = self.outputs.iter().map(|output| {
            let severity = output.severity.map(|severity| SEVERITIES[severity][0]);
            output.sustains.is_none().then(|| json!({"name": output.name, "severity": severity, "text": output.text}))
        });
        json!({
            "partition": self.partition.name,
            "stages": Vec::from_iter(stages),
            "edges": Vec::from_iter(edges),
            "outputs": Vec::from_iter(outputs),
        })
    }
}
