//! Puts a pair of timestamps around each compute pass, so that the gaps between submissions are not counted.

pub(super) struct Stopwatch {
    pub dispatches_per_pass: usize,
    /// Two timestamps for each pass so far.
    pub passes: Vec<wgpu::QuerySet>,
}

impl Stopwatch {
    pub fn new(dispatches_per_pass: usize) -> Self {
        Self { dispatches_per_pass, passes: Vec::new() }
    }

    pub fn next_pass(&mut self, device: &wgpu::Device) -> wgpu::ComputePassTimestampWrites<'_> {
        let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
        self.passes.push(device.create_query_set(&descriptor));
        wgpu::ComputePassTimestampWrites {
            query_set: &self.passes[self.passes.len() - 1],
            beginning_of_pass_write_index: Some(0),
            end_of_pass_write_index: Some(1),
        }
    }
}
