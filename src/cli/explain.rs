//! `wireql explain`.

use super::check::checked;
use super::options::Options;
use super::{Failure, print};

pub fn explain(options: &Options) -> Result<(), Failure> {
    print(checked(options)?.plan)
}
