//! The options of every operation with a sliding window.

/// The builder methods of a type over `N` axes that has `slides`.
macro_rules! slide_options {
    () => {
        /// The step between windows.
        pub fn stride(mut self, stride: impl $crate::PerAxis<N>) -> Self {
            $crate::op::window::Slide::set(&mut self.slides, stride, |slide| &mut slide.stride);
            self
        }

        /// The step between the taps of a window.
        pub fn dilation(mut self, dilation: impl $crate::PerAxis<N>) -> Self {
            $crate::op::window::Slide::set(&mut self.slides, dilation, |slide| &mut slide.dilation);
            self
        }

        /// Pads both ends of each axis.
        pub fn padding(self, padding: impl $crate::PerAxis<N>) -> Self {
            let padding = padding.per_axis();
            self.padding_sides(padding, padding)
        }

        /// Pads each end on its own: in two dimensions, `[top, left]` and `[bottom, right]`.
        pub fn padding_sides(
            mut self,
            before: impl $crate::PerAxis<N>,
            after: impl $crate::PerAxis<N>,
        ) -> Self {
            $crate::op::window::Slide::set(&mut self.slides, before, |slide| &mut slide.pad_before);
            $crate::op::window::Slide::set(&mut self.slides, after, |slide| &mut slide.pad_after);
            self
        }
    };
}

pub(super) use slide_options;
